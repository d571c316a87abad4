# Every rule on Python's documentation, each with its learning rate tuned, and three seeds at the best.
# docs/study.md has the results. Run it from the top of the checkout:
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
  checkpoint_every: 0
  threads: 1

schedule: {name: linear, warmup_fraction: 0.1}

sweep:
  tokens: 1_048_576          # 512 steps
  seeds: [1, 2, 3]
  threshold: 3e-3
  search:
    optimizer.lr: {factor: 2}

  # Each lr is where the search starts. Weight decay is not tuned: it is 0.1, except where a rule's rate is on another
  # scale than AdamW's, and there it shrinks the weights about as fast. Adam's beta2 is 0.98, for a small batch.
  # The fallback's rate is not tuned either.
  arms:
    adamw:
      optimizer: {name: adamw, lr: 4e-3, weight_decay: 0.1, beta2: 0.98}
      tokens: [524_288, 1_048_576, 2_097_152, 4_194_304]     # the curve on which speed-ups are read
    muon:
      optimizer:
        name: muon
        lr: 0.016
        weight_decay: 0.1
        fallback: &fallback {name: adamw, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
    normuon:
      optimizer: {name: normuon, lr: 0.016, weight_decay: 0.1, fallback: *fallback}
    adamuon:
      optimizer: {name: adamuon, lr: 8e-3, weight_decay: 0.1, fallback: *fallback}
    dion:
      optimizer: {name: dion, lr: 0.016, weight_decay: 0.1, fallback: *fallback}
    shampoo:
      optimizer: {name: shampoo, lr: 8e-3, weight_decay: 0.1, fallback: *fallback}
    kl_shampoo:
      optimizer: {name: kl_shampoo, lr: 0.016, weight_decay: 0.1, beta2: 0.9, fallback: *fallback}
    kl_soap:
      optimizer: {name: kl_soap, lr: 4e-3, weight_decay: 0.1, fallback: *fallback}
    splus:
      optimizer:
        name: splus
        lr: 0.2
        weight_decay: 0.1
        precondition_frequency: 10
        fallback_roles: [embedding, head, norm, bias]
        fallback: *fallback
    scion:
      optimizer: {name: scion, lr: 5e-4, weight_decay: 1}
    soap:
      optimizer: {name: soap, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
    kron:
      optimizer: {name: kron, lr: 4e-3, weight_decay: 0.2}
    cautious:
      optimizer: {name: cautious, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
    mars:
      optimizer: {name: mars, lr: 0.016, weight_decay: 0.1, fallback: {beta2: 0.98}}
    adam_mini:
      optimizer: {name: adam_mini, lr: 4e-3, weight_decay: 0.1, beta2: 0.98}
    adopt:
      optimizer: {name: adopt, lr: 4e-3, weight_decay: 0.1, beta2: 0.98}
    rmsprop:
      optimizer: {name: rmsprop, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
    lamb:
      optimizer: {name: lamb, lr: 0.016, weight_decay: 0.1, beta2: 0.98}
    lion:
      optimizer: {name: lion, lr: 1e-3, weight_decay: 0.7, beta2: 0.95}
    sgd:
      optimizer: {name: sgd, lr: 0.4, weight_decay: 1e-4, nesterov: true}
    signum:
      optimizer: {name: signum, lr: 2e-3, weight_decay: 0.7}
    ademamix:
      optimizer: {name: ademamix, lr: 4e-3, weight_decay: 0.1, beta2: 0.98, beta3: 0.99, alpha_warmup: 512, beta3_warmup: 512}
    adafactor:
      optimizer: {name: adafactor, lr: 0.1, weight_decay: 0.1}
    sophia:
      optimizer: {name: sophia, lr: 2e-3, beta1: 0.6}
    prodigy:
      optimizer: {name: prodigy, lr: 0.5, weight_decay: 0.1, beta2: 0.98}
    schedule_free:
      optimizer: {name: schedule_free, lr: 8e-3, weight_decay: 0.1, beta2: 0.98}
      schedule.name: constant
    galore:
      optimizer: &low_rank {name: galore, lr: 0.064, weight_decay: 0.025, beta2: 0.98, rank: 16, update_proj_gap: 50}
      optimizer.fallback: {name: adamw, lr: 0.016, weight_decay: 0.1, beta2: 0.98}
    fira:
      optimizer: {<<: *low_rank, name: fira, lr: 0.032}
      optimizer.fallback: {name: adamw, lr: 0.032, weight_decay: 0.1, beta2: 0.98}
    apollo:
      optimizer: {<<: *low_rank, name: apollo, lr: 0.016, fallback: *fallback}
