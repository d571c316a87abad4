# The shape of Qwen3-32B, trained with Muon on 256 GPUs. To see what each would hold, on any machine:
#
#   build/lathe plan configs/qwen3-32b.yaml --world-size 256
#
# The learning rate is a starting point, and has not been tuned at this size.
out: runs/qwen3-32b
device: cuda

model:
  arch: qwen3
  vocab_size: 151936
  layers: 64
  dim: 5120
  heads: 64
  kv_heads: 8
  head_dim: 128
  hidden: 25600

data:                        # token shards of this model's ids
  train: datasets/qwen3/train_*.bin
  val: datasets/qwen3/val_*.bin

train:
  tokens: 650e9
  seq_len: 4096
  batch_size: 2048
  micro_batch_size: 1
  recompute: true
  eval_every: 500
  checkpoint_every: 500

schedule: {name: wsd, warmup_steps: 2000}

optimizer:
  name: muon
  update_scale: match_adamw  # so that one rate serves Muon and its fallback
  lr: 2e-4
  weight_decay: 0.1

dist: {zero_stage: 3}
