# The quickstart's text through a small mixture of experts, routed as in DeepSeek-V3, with AdamW's moments in bf16.
# Run it from the top of the checkout:  build/lathe train configs/moe.yaml
extends: quickstart.yaml
out: runs/moe

model:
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

optimizer:
  name: adamw
  lr: 3e-3
  state_dtype: bf16
