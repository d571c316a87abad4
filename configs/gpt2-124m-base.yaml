# What gpt2-124m.yaml and gpt2-124m-muon.yaml share: all but the optimizer.
model:
  arch: gpt2
  vocab_size: 50257
  layers: 12
  dim: 768
  heads: 12

data:
  train: datasets/fineweb10b
  val: datasets/fineweb10b

train:
  steps: 19560               # one pass over the 10.26B tokens
  seq_len: 1024
  batch_size: 512            # 524,288 tokens a step
  micro_batch_size: 32       # lower it to save memory
  grad_clip: 1.0
  eval_every: 250
  eval_tokens: 10485760
  checkpoint_every: 1000

schedule:
  name: cosine
  warmup_steps: 700
