# GPT-2 124M in bf16, for an 80 GB GPU. The vocabulary is rounded up to a multiple of 128, as is usual there: PyTorch
# does not pad it, and would be slower for that alone.
extends: gpt2.yaml
out: runs/bench/gpt2-gpu
model: {vocab_size: 50304}
data: {synthetic_tokens: 6000000}
train: {steps: 10, batch_size: 512, micro_batch_size: 64, seq_len: 1024, precision: bf16}  # 524,288 tokens a step
