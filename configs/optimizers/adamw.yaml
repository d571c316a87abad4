# AdamW, the baseline.
extends: base.yaml

optimizer:
  name: adamw
  lr: 4e-3
  weight_decay: 0.1
  beta2: 0.98
