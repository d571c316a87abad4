# Does the best learning rate at width 64 stay the best up to width 512? docs/optimizers.md has the results. Run it
# from the top of the checkout:
#
#   scripts/study-text.sh
#   build/lathe sweep configs/sweeps/width-transfer.yaml
out: runs/width-transfer
device: cpu

model: {arch: llama, layers: 2, base_dim: 64}

data:
  tokenizer: bytes
  train: datasets/python-docs/train.txt
  val: datasets/python-docs/val.txt

train: {seq_len: 64, batch_size: 8, grad_clip: 1, eval_every: 0, eval_tokens: 16384, threads: 1}
schedule: {name: linear, warmup_fraction: 0.25}

sweep:
  tokens: 65_536             # 128 steps
  method: grid

  # heads and hidden grow with dim, so head_dim stays 32. The plain arm has no base_dim.
  arms:
    adamw-64:
      model: &w64 {dim: 64, heads: 2, hidden: 128}
      optimizer: &adamw {name: adamw, weight_decay: 0.1, beta2: 0.98}
      search: &adamw_rates {optimizer.lr: [1e-3, 2e-3, 4e-3, 8e-3, 0.016]}
    adamw-256:
      model: &w256 {dim: 256, heads: 8, hidden: 512}
      optimizer: *adamw
      search: *adamw_rates
    adamw-512:
      model: &w512 {dim: 512, heads: 16, hidden: 1024}
      optimizer: *adamw
      search: *adamw_rates
    adamw-512-plain:
      model: {dim: 512, heads: 16, hidden: 1024, base_dim: null}
      optimizer: *adamw
      search: {optimizer.lr: [2.5e-4, 5e-4, 1e-3, 2e-3, 4e-3]}
    muon-64:
      model: *w64
      optimizer: &muon {name: muon, weight_decay: 0.1, fallback: {lr: 8e-3, beta2: 0.98}}
      search: &muon_rates {optimizer.lr: [8e-3, 0.016, 0.032, 0.064, 0.128]}
    muon-256:
      model: *w256
      optimizer: *muon
      search: *muon_rates
    muon-512:
      model: *w512
      optimizer: *muon
      search: {optimizer.lr: [0.016, 0.032, 0.064, 0.128]}
