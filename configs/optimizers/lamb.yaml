# LAMB. Its rate is the share of its own norm that a tensor moves in a step.
extends: base.yaml

optimizer:
  name: lamb
  lr: 0.016
  weight_decay: 0.1
  beta2: 0.98
