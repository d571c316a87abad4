# Does an optimizer's lead shrink as the model grows? Three rules at three sizes, on Python's documentation.
# docs/study.md has the results. Run it from the top of the checkout:
#
#   scripts/study-text.sh
#   build/lathe sweep configs/sweeps/scaling.yaml
out: runs/scaling
device: cpu

model: {arch: llama, layers: 2, heads: 2}

data:
  tokenizer: bytes
  train: datasets/python-docs/train.txt
  val: datasets/python-docs/val.txt

train: {seq_len: 64, batch_size: 16, eval_every: 0, eval_tokens: 65536, checkpoint_every: 0, threads: 1}

schedule: {name: wsd, decay_fraction: 0.2}   # so an arm's budgets share a trunk

sweep:
  sizes:                                     # 27K, 60K and 135K parameters in the blocks
    small: {model: {dim: 32, hidden: 96}}
    medium: {model: {dim: 48, hidden: 144}}
    large: {model: {dim: 72, hidden: 216}}
  tokens_per_parameter: [3, 6, 12]
  seeds: [1, 2, 3]
  threshold: 0.01
  search:
    optimizer.lr: {factor: 2}                # from the arm's own rate, and then from the last size's winner
  arms:
    adamw:
      optimizer: {name: adamw, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
      tokens_per_parameter: [3, 6, 12, 24]   # the curve on which speed-ups are read
    muon:
      optimizer:
        name: muon
        lr: 0.032
        weight_decay: 0.1
        fallback: {name: adamw, lr: 0.016, weight_decay: 0.1, beta2: 0.98}
    kl_soap:
      optimizer:
        name: kl_soap
        lr: 8e-3
        weight_decay: 0.1
        fallback: {name: adamw, lr: 0.016, weight_decay: 0.1, beta2: 0.98}
