# Adam-mini.
extends: base.yaml

optimizer:
  name: adam_mini
  lr: 4e-3
  weight_decay: 0.1
  beta2: 0.98
