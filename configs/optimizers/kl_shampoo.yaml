# KL-Shampoo for the matrices inside the blocks, and AdamW for the rest. In a run this short, the estimated
# eigenvalues must soon forget where they started.
extends: base.yaml

optimizer:
  name: kl_shampoo
  lr: 0.016
  beta2: 0.9
  weight_decay: 0.1
  fallback: {name: adamw, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
