# SGD with Nesterov momentum.
extends: base.yaml

optimizer:
  name: sgd
  lr: 0.4
  weight_decay: 1e-4
  nesterov: true
