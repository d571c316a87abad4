# ADOPT, with a beta2 that suits a short run.
extends: base.yaml

optimizer:
  name: adopt
  lr: 4e-3
  weight_decay: 0.1
  beta2: 0.98
