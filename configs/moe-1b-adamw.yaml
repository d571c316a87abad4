# The AdamW twin of moe-1b-muon.yaml, which extends this file: the same model, initial weights and data order.
out: runs/moe-1b-adamw
device: cuda

model:
  arch: qwen3_moe
  vocab_size: 50257
  layers: 18
  dim: 1024
  heads: 16
  kv_heads: 4
  hidden: 512                # of each expert
  rope_theta: 1e4
  moe: {experts: 32, top_k: 4, aux_loss: 0.0025, z_loss: 1e-3}

data:
  train: datasets/fineweb10b/*train_*.bin
  val: datasets/fineweb10b/*val_*.bin

train:
  tokens: 10e9
  seq_len: 2048
  batch_size: 256            # 524,288 tokens a step
  micro_batch_size: 16
  eval_every: 500
  eval_tokens: 10485760
  checkpoint_every: 1000

schedule: {name: wsd, warmup_steps: 500}

dist: {zero_stage: 1}

# Without an `optimizer` section this is AdamW at its defaults, untuned at this size.
