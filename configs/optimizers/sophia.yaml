# Sophia. Its first steps are Signum's, and a run this short wants far less momentum than the default.
extends: base.yaml

optimizer:
  name: sophia
  lr: 2e-3
  beta1: 0.6
