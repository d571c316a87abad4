# GPT-2 124M on 10B tokens of FineWeb, with llm.c's settings. The figure to reach is a validation loss of 3.28.
#
#   build/lathe data fetch fineweb10b
#   build/lathe train configs/gpt2-124m.yaml --gpus 8
extends: gpt2-124m-base.yaml
out: runs/gpt2-124m

optimizer:
  name: adamw
  lr: 6e-4
  beta1: 0.9
  beta2: 0.95
  weight_decay: 0.1
