# What fp8's rounding costs in loss: the default model in bf16 and in fp8, with three seeds.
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

optimizer: {name: adamw}

sweep:
  tokens: 614_400            # 300 steps
  seeds: [1, 2, 3]
  arms:
    bf16: {train.precision: bf16}
    fp8: {train.precision: fp8}
