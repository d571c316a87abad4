# APOLLO at rank 16, and AdamW outside the blocks.
extends: base.yaml

optimizer:
  name: apollo
  lr: 0.016
  weight_decay: 0.025
  beta2: 0.98
  rank: 16
  update_proj_gap: 50
  fallback: {name: adamw, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
