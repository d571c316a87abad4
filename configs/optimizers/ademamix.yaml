# AdEMAMix, with a slow momentum short enough for this run, warmed up over all of it.
extends: base.yaml

optimizer:
  name: ademamix
  lr: 4e-3
  weight_decay: 0.1
  beta2: 0.98
  beta3: 0.99
  alpha_warmup: 450
  beta3_warmup: 450
