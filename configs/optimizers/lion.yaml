# Lion: a fraction of AdamW's rate, and more decay to make up for it. At this batch size it needs a short beta2.
extends: base.yaml

optimizer:
  name: lion
  lr: 1e-3
  weight_decay: 0.7
  beta2: 0.95
