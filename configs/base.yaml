# A starting point for a run on your own text. Copy it, extend it, or override its keys on the command line:
#
#   build/lathe train configs/base.yaml data.train='books/*.txt' data.val=held_out.txt
#
# docs/configuration.md lists every key.
out: runs/base               # the same command continues the run in here
seed: 1
device: auto                 # the GPU if there is one; or cpu, cuda, reference

model:                       # 11M parameters
  arch: llama                # or gpt2, qwen3, mixtral, qwen3_moe
  layers: 6
  dim: 384
  heads: 6
  hidden: 1024

data:
  tokenizer: bytes           # null for prepared data, which brings its own; or the path of a tokenizer.json
  train: datasets/text/train/**/*.txt
  val: datasets/text/val/**/*.txt

train:
  steps: 2000                # or give `tokens`
  seq_len: 256
  batch_size: 32             # sequences per update
  micro_batch_size: 8        # sequences per forward pass: lower it to save memory
  grad_clip: 1.0
  precision: auto            # bf16 on a GPU, fp32 on a CPU
  eval_every: 200
  eval_tokens: 65536
  checkpoint_every: 200
  keep_last: 2

schedule:
  name: wsd                  # warm up, hold, then decay over the last fifth
  warmup_steps: 100
  decay_fraction: 0.2

# Without an `optimizer` section this is AdamW at its defaults. muon.yaml extends this file with another rule.
