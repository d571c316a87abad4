# An MoE model of 1.06B parameters, 0.26B of them active, with Muon on eight 80 GB GPUs:
#
#   build/lathe plan configs/moe-1b-muon.yaml --world-size 8
#   build/lathe data fetch fineweb10b
#   build/lathe train configs/moe-1b-muon.yaml --gpus 8
#
# The learning rates are a starting point, and have not been tuned at this size.
extends: moe-1b-adamw.yaml
out: runs/moe-1b-muon

optimizer:
  name: muon
  lr: 0.01
  weight_decay: 0.025
  fallback: {name: adamw, lr: 1e-3}
