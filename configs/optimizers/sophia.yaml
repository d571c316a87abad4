# Sophia.
extends: base.yaml

optimizer:
  name: sophia
  lr: 2e-3
