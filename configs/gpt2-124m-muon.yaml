# gpt2-124m.yaml with Muon for the matrices inside the blocks. Its updates are scaled to the size of AdamW's, so the
# same rate and decay serve both rules. They are a starting point, and are not tuned for Muon.
extends: gpt2-124m-base.yaml
out: runs/gpt2-124m-muon

optimizer:
  name: muon
  update_scale: match_adamw
  lr: 6e-4
  weight_decay: 0.1
  fallback: {name: adamw, beta1: 0.9, beta2: 0.95}
