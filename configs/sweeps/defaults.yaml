# Runs with only `optimizer.name`, beside tuned ones, at two widths. docs/configuration.md has the results.
#
#   scripts/study-text.sh
#   build/lathe sweep configs/sweeps/defaults.yaml
out: runs/defaults
device: cpu

data:
  tokenizer: bytes
  train: datasets/python-docs/train.txt
  val: datasets/python-docs/val.txt

train: {eval_every: 0, eval_tokens: 32768, threads: 1}

sweep:
  tokens: 614_400            # 300 steps
  threshold: 0.01
  search:
    optimizer.lr: {factor: 2}
    schedule.warmup_steps: {factor: 2, extensions: 1}
  arms:
    adamw-128: {optimizer: {name: adamw, lr: 4e-3}, schedule.warmup_steps: 60}
    muon-128:
      optimizer: {name: muon, lr: 0.02, fallback: {lr: 8e-3}}
      schedule.warmup_steps: 60
      search:
        optimizer.fallback.lr: {factor: 2}
    soap-128: {optimizer: {name: soap, lr: 8e-3}, schedule.warmup_steps: 60}

    adamw-128-default: {optimizer.name: adamw, search: &untuned {optimizer.lr: null, schedule.warmup_steps: null}}
    muon-128-default: {optimizer.name: muon, search: *untuned}
    soap-128-default: {optimizer.name: soap, search: *untuned}

    # These searches start at the defaults, so each arm's first trial is the run with only a name.
    adamw-384:
      <<: &wide {model: {dim: 384, heads: 6, layers: 2}, tokens: 409_600}
      optimizer: {name: adamw, lr: 1e-3}
      schedule.warmup_steps: 66
    muon-384:
      <<: *wide
      optimizer: {name: muon, lr: 0.02, fallback: {lr: 0.0088}}
      schedule.warmup_steps: 66
      search: {optimizer.fallback.lr: {factor: 3}, schedule.warmup_steps: null}
    soap-384:
      <<: *wide
      optimizer: {name: soap, lr: 0.0046}
      schedule.warmup_steps: 66
      search: {schedule.warmup_steps: null}
