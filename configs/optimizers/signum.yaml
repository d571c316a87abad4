# Signum: like Lion, a lower rate than AdamW's, and more decay.
extends: base.yaml

optimizer:
  name: signum
  lr: 2e-3
  weight_decay: 0.7
