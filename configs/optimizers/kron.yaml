# PSGD Kron. A model this small wants a far higher rate than the default.
extends: base.yaml

optimizer:
  name: kron
  lr: 4e-3
  weight_decay: 0.2
