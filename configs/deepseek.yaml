# The quickstart's text through a small DeepSeek-V3, trained with Muon. deepseek-v3.yaml has the full size.
# Run it from the top of the checkout:  build/lathe train configs/deepseek.yaml
out: runs/deepseek

model:
  arch: deepseek_v3
  layers: 4
  dim: 128
  heads: 4
  head_dim: 48               # of queries and keys; the heads share the key's first `rope_dim` elements
  rope_dim: 16
  value_dim: 32
  latent: {query_rank: 64, kv_rank: 32}
  hidden: 96                 # of each expert
  moe:
    experts: 16
    top_k: 3
    groups: 4
    top_groups: 2            # a token's experts all come from its two best groups
    shared_experts: 1
    dense_layers: 1
    dense_hidden: 384
    bias_rate: 3e-3          # balances the load without a loss; DeepSeek-V3's 1e-3 is slow for a run this short
  mtp: {layers: 1, weight: 0.3}   # one more block, which predicts the token after the next

data:
  tokenizer: bytes
  train:
    - docs/**/*.md
    - "{runtime,optim,dist,data,apps,tests}/**/*.{h,cpp,cuh,cu}"
  val: model/*.{h,cpp}

train:
  steps: 450
  seq_len: 128
  batch_size: 16
  eval_every: 100
  eval_tokens: 16384
  checkpoint_every: 100

schedule:
  name: linear
  warmup_steps: 20

optimizer:
  name: muon
  lr: 0.016
  weight_decay: 0.1
  fallback: {name: adamw, lr: 8e-3}
