# What fp8's rounding costs in loss: the default model in bf16 and in fp8, under AdamW and Muon.
# docs/performance.md has the results.
#
#   scripts/study-text.sh
#   build/lathe sweep configs/sweeps/fp8.yaml
out: runs/fp8-loss
device: cpu

data:
  tokenizer: bytes
  train: datasets/python-docs/train.txt
  val: datasets/python-docs/val.txt

train: {eval_every: 0, eval_tokens: 131072, threads: 1}

sweep:
  tokens: 614_400            # 300 steps
  seeds: [1, 2, 3, 4, 5]
  arms:
    bf16: {optimizer.name: adamw, train.precision: bf16}
    fp8: {optimizer.name: adamw, train.precision: fp8}
    muon-bf16: {optimizer.name: muon, train.precision: bf16}
    muon-fp8: {optimizer.name: muon, train.precision: fp8}
