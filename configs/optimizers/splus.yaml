# SPlus for the matrices inside the blocks, and AdamW for the rest. A run this short needs frequent refreshes.
extends: base.yaml

optimizer:
  name: splus
  lr: 0.2
  weight_decay: 0.1
  precondition_frequency: 10
  fallback_roles: [embedding, head, norm, bias]
  fallback: {name: adamw, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
