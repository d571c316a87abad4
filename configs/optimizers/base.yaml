# What the files beside this one share: a byte-level model of 0.9M parameters that reads this checkout's docs and
# source. Each adds one rule, with settings that were tuned on a model half as wide, and trains into runs/<its name>.
# Run them from the top of the checkout:
#
#   build/lathe train configs/optimizers/soap.yaml
model: {arch: llama, layers: 4, dim: 128, heads: 4, hidden: 384}

data:
  tokenizer: bytes
  train:
    - docs/**/*.md
    - "{runtime,optim,dist,data,apps,tests}/**/*.{h,cpp,cuh,cu}"
  val: model/*.{h,cpp}

train: {steps: 450, seq_len: 128, batch_size: 16, eval_tokens: 16384}
schedule: {name: linear, warmup_steps: 20}
