# The fixed model of the optimizer track (track 3) of KellerJordan/modded-nanogpt, with the track's tuned Muon, which
# reaches a validation loss of 3.28 in 3,250 steps there. This file has not been trained to the end.
#
#   build/lathe data fetch fineweb10b
#   build/lathe train configs/nanogpt.yaml --gpus 8
#
# sweeps/nanogpt.yaml scores optimizers by the track's rule. What differs from the track:
# - It keeps the embedding in bf16, with no fp32 copy, and drops the end of each data shard that fills no whole batch.
# - It sums the loss over a step's 524,288 tokens, and lathe takes the mean. So both epsilons are divided by that here.
out: runs/nanogpt

model:                       # 162M parameters
  arch: nanogpt
  vocab_size: 50304          # GPT-2 has 50,257 tokens; the track has the others in the softmax too
  layers: 12
  dim: 768
  heads: 6
  hidden: 3072

data:
  train: datasets/fineweb10b
  val: datasets/fineweb10b
  shuffle: false

train:
  steps: 3250
  seq_len: 1024
  batch_size: 512
  micro_batch_size: 32       # lower it to save memory
  grad_clip: 0
  precision: bf16
  eval_every: 125
  eval_tokens: 10_485_760
  checkpoint_every: 500

schedule: {name: wsd, warmup_steps: 0, decay_fraction: 0.7}

optimizer:
  name: muon
  lr: 0.025
  weight_decay: 0.05
  ns_steps: 12
  ns_coefficients: [2, -1.5, 0.5]
  ns_eps: 1.9073486e-13      # 1e-7 / 524,288
  no_decay_roles: []
  fallback:
    name: adamw
    lr: 0.004                # the head's
    weight_decay: 0.001
    beta1: 0.8
    beta2: 0.95
    eps: 1.9073486e-16       # 1e-10 / 524,288
  groups:
    - {roles: [embedding], lr_scale: 175}     # 0.7
    - {roles: [norm, bias], lr_scale: 3.75}   # 0.015
