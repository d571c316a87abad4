# The twin of moe-1b-muon.yaml: the same model, initial weights and data order, with AdamW.
extends: moe-1b-muon.yaml
out: runs/moe-1b-adamw

optimizer:
  name: adamw
  lr: 1e-3
  weight_decay: 0.1
