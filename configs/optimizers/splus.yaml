# SPlus. A run this short needs frequent refreshes.
extends: base.yaml

optimizer:
  name: splus
  lr: 0.8
  weight_decay: 0.1
  precondition_frequency: 10
