# Fira at rank 16, and AdamW outside the blocks.
extends: base.yaml

schedule: {warmup_steps: 100}  # this learning rate needs a long one

optimizer:
  name: fira
  lr: 0.032
  weight_decay: 0.025
  beta2: 0.98
  rank: 16
  update_proj_gap: 50
  fallback: {name: adamw, lr: 0.032, weight_decay: 0.1, beta2: 0.98}
