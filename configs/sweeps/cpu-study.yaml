# Sixteen optimizers on Python's documentation, each with its learning rate tuned, and three seeds at the best.
# docs/sweeps.md has the results. Run it from the top of the checkout:
#
#   scripts/study-text.sh
#   build/lathe sweep configs/sweeps/cpu-study.yaml
out: runs/cpu-study
device: cpu

model: {arch: llama, layers: 3, dim: 64, heads: 2, hidden: 192}   # 160K parameters in the blocks

data:
  tokenizer: bytes
  train: datasets/python-docs/train.txt    # 10.1M bytes, so even the longest budget is under one epoch
  val: datasets/python-docs/val.txt

train:
  seq_len: 128
  batch_size: 16
  grad_clip: 1
  eval_every: 0
  eval_tokens: 262144
  checkpoint_every: 256
  threads: 1

schedule: {name: linear, warmup_fraction: 0.1}

sweep:
  tokens: 2_097_152          # 1024 steps, and 13 tokens a parameter
  seeds: [1, 2, 3]
  threshold: 3e-3
  search:
    optimizer.lr: {factor: 2}

  # Each lr is where the search starts. Weight decay is not tuned: it is 0.1, except where a rule's rate is on another
  # scale than AdamW's, and there it shrinks the weights about as fast. Adam's beta2 is 0.98, for a small batch.
  arms:
    adamw:
      optimizer: {name: adamw, lr: 4e-3, weight_decay: 0.1, beta2: 0.98}
      tokens: [1_048_576, 2_097_152, 4_194_304, 8_388_608]     # the curve on which speed-ups are read
    muon:
      optimizer:
        name: muon
        lr: 0.016
        weight_decay: 0.1
        fallback: &fallback {name: adamw, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
      search: &both_rates
        optimizer.fallback.lr: {factor: 2}
    normuon:
      optimizer: {name: normuon, lr: 0.016, weight_decay: 0.1, fallback: *fallback}
      search: *both_rates
    scion:
      optimizer: {name: scion, lr: 5e-4, weight_decay: 1}
    soap:
      optimizer: {name: soap, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
    kron:
      optimizer: {name: kron, lr: 4e-3, weight_decay: 0.2}
    cautious:
      optimizer: {name: cautious, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
    mars:
      optimizer: {name: mars, lr: 8e-3, weight_decay: 0.1, fallback: {beta2: 0.98}}
    adam_mini:
      optimizer: {name: adam_mini, lr: 4e-3, weight_decay: 0.1, beta2: 0.98}
    adopt:
      optimizer: {name: adopt, lr: 4e-3, weight_decay: 0.1, beta2: 0.98}
    rmsprop:
      optimizer: {name: rmsprop, lr: 4e-3, weight_decay: 0.1, beta2: 0.98}
    lamb:
      optimizer: {name: lamb, lr: 0.016, weight_decay: 0.1, beta2: 0.98}
    lion:
      optimizer: {name: lion, lr: 1e-3, weight_decay: 0.7, beta2: 0.95}
    sgd:
      optimizer: {name: sgd, lr: 0.2, weight_decay: 1e-4, nesterov: true}
    galore:
      optimizer: {name: galore, lr: 0.032, weight_decay: 0.025, beta2: 0.98, rank: 16, update_proj_gap: 50, fallback: *fallback}
      search: *both_rates
    fira:
      optimizer: {name: fira, lr: 0.032, weight_decay: 0.025, beta2: 0.98, rank: 16, update_proj_gap: 50, fallback: *fallback}
      search: *both_rates
