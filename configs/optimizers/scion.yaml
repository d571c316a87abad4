# Scion.
extends: base.yaml

optimizer:
  name: scion
  lr: 5e-4
  weight_decay: 1
