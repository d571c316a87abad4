# The quickstart's text through a small MoE model, routed as in DeepSeek-V3, with AdamW's moments in bf16.
# Run it from the top of the checkout:  build/lathe train configs/moe.yaml
out: runs/moe

model:
  arch: llama
  layers: 4
  dim: 128
  heads: 4
  hidden: 96                 # of each expert
  moe:
    experts: 16
    top_k: 3
    shared_experts: 1
    dense_layers: 1
    dense_hidden: 384
    scores: sigmoid
    renormalize: true
    bias_rate: 3e-3          # balances the load without a loss; DeepSeek-V3's 1e-3 is slow for a run this short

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
  name: adamw
  lr: 3e-3
  state_dtype: bf16
