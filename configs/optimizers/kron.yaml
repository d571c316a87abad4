# PSGD Kron.
extends: base.yaml

optimizer:
  name: kron
  lr: 4e-3
  weight_decay: 0.2
