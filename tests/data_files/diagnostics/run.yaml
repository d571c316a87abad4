# bench/diagnostics_reference.py computes expected.jsonl for this run. Its batch has halves of two and three samples.
device: cpu
seed: 1
model: {layers: 2, dim: 16, heads: 4, kv_heads: 2, hidden: 24, init_std: 0.2, moe: {experts: 4, top_k: 2, aux_loss: 0.1}}
data: {val: null, shuffle: false}
train: {steps: 2, seq_len: 8, batch_size: 5, grad_clip: 1, checkpoint_every: 1, diagnostics_every: 2}
schedule: {name: constant, warmup_steps: 0}
optimizer:
  name: sgd
  lr: 0.5
  groups: [{match: [embedding.weight, final_norm.weight], freeze: true}]
