# MARS, with AdamW for the norms.
extends: base.yaml

optimizer:
  name: mars
  lr: 0.016
  weight_decay: 0.1
  fallback: {beta2: 0.98}
