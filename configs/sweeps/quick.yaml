# Four optimizers, each with its learning rate tuned, on this checkout's own docs and source. It takes about a minute
# on two cores, and is too small to rank them. Run it from the top of the checkout, then open runs/quick/report.html:
#
#   build/lathe sweep configs/sweeps/quick.yaml
#
# docs/sweeps.md lists every key. All outside `sweep` is an ordinary run's configuration, which the arms share.
out: runs/quick

model: {arch: llama, layers: 2, dim: 48, heads: 2, hidden: 128}

data:
  tokenizer: bytes
  train:
    - docs/**/*.md
    - "{runtime,optim,dist,data,apps,tests}/**/*.{h,cpp,cuh,cu}"
  val: model/*.{h,cpp}

train: {seq_len: 64, batch_size: 16, eval_every: 50, eval_tokens: 8192, checkpoint_every: 0}
schedule: {name: linear, warmup_fraction: 0.1}

sweep:
  tokens: 204_800
  seeds: [1, 2]                  # tune with the first, and repeat each winner with the rest
  threshold: 0.01
  search:
    optimizer.lr: {factor: 2}    # halve or double each arm's rate for as long as that helps
  arms:
    adamw:
      optimizer: {name: adamw, lr: 8e-3, weight_decay: 0.1}
      tokens: [102_400, 204_800, 409_600, 819_200]   # speed-ups are read off the curve through these
    muon:
      optimizer: {name: muon, lr: 0.016, weight_decay: 0.1, fallback: {name: adamw, lr: 8e-3}}
    soap:
      optimizer: {name: soap, lr: 0.016, weight_decay: 0.1}
    lion:
      optimizer: {name: lion, lr: 2e-3, weight_decay: 0.5}
