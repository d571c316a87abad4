#!/usr/bin/env bash
# Usage: libexec/check-losses text|fp8 FOLDER
#        libexec/check-losses ranks|layouts FOLDER GPUS
#
# Trains a tiny model in several ways, and compares the runs step by step. They go into FOLDER. Run it from the
# bundle's top.
#
#   text     the quickstart's model on the manual: the GPU's losses in bf16 against the CPU's in fp32, to 1%
#   fp8      the same model's losses on the GPU, in fp8 against bf16: to 3% at each step, and 1% in the last 20's mean
#   ranks    sharded over GPUS against one GPU: losses and gradient norms digit for digit in reproducible mode, and
#            otherwise to 1%
#   layouts  the same for an MoE model in a pipeline, with its experts spread, and with both on four GPUS or more
set -euo pipefail

readonly what=$1 out=$2 gpus=${3:-1}

# train NAME CONFIG ARGUMENT...: writes the values of `keys` to FOLDER/NAME.txt, a line for each of `steps`.
train() {
  local name=$1 line key
  shift
  bin/lathe train "$@" out="$out/$name" train.steps="$steps" --restart >/dev/null
  while read -r line; do
    for key in "${keys[@]}"; do
      if [[ $line =~ \"$key\":\ ?([0-9][^,}]*) ]]; then printf '%s ' "${BASH_REMATCH[1]}"; fi
    done
    echo
  done <"$out/$name/metrics.jsonl" >"$out/$name.txt"
}

# compare NAME OTHER TOLERANCE
compare() {
  awk -v name="$1" -v other="$2" -v tolerance="$3" -v steps="$steps" -v keys="${keys[*]}" -v count=${#keys[@]} '
    FILENAME == ARGV[1] { expected[FNR] = $0; next }
    {
      same = NF == count && split(expected[FNR], theirs) == count
      for (i = 1; same && i <= count; ++i) same = ($i - theirs[i]) ^ 2 <= (tolerance * theirs[i]) ^ 2
      agreed += same
      if (!same || FNR == 1 || FNR == steps) print name ", step " FNR ": " keys " " $0 "and in " other " " expected[FNR]
    }
    END { print name ": " agreed + 0 " of " steps " steps agree with " other; exit agreed != steps }
  ' "$out/$2.txt" "$out/$1.txt"
}

check_text() {
  local steps=40 keys=(loss) cores
  local run=(configs/quickstart.yaml 'data={train: docs/*.md, val: null}')
  cores=$(nproc)
  train gpu "${run[@]}" device=cuda
  train cpu "${run[@]}" device=cpu train.threads=$((cores < 8 ? cores : 8))
  compare gpu cpu 0.01
}

check_fp8() {
  local steps=100 keys=(loss) precision status=0
  for precision in bf16 fp8; do
    train $precision configs/quickstart.yaml 'data={train: docs/*.md, val: null}' device=cuda train.precision=$precision
  done
  compare fp8 bf16 0.03 || status=1
  awk -v steps=$steps '
    FNR > steps - 20 { mean[FILENAME == ARGV[2]] += $1 / 20 }
    END { print "the last 20 steps: " mean[1] " in fp8, and " mean[0] " in bf16"; exit (mean[1] - mean[0]) ^ 2 > (0.01 * mean[0]) ^ 2 }
  ' "$out/bf16.txt" "$out/fp8.txt" || status=1
  return $status
}

check_ranks() {
  local steps=6 keys=(loss grad_norm) status=0 stage
  # The last round of micro-batches leaves some ranks without one.
  local run=(configs/bench/tiny.yaml device=cuda train.precision=bf16 train.batch_size=$((gpus * (2 * gpus + 1)))
    train.micro_batch_size="$gpus" dist.timeout_s=60 'optimizer={name: muon, fallback: {lr: 6e-4}}')
  train single "${run[@]}" --gpus 1 dist.reproducible=true
  for stage in 1 3; do
    train stage$stage "${run[@]}" --gpus "$gpus" dist.zero_stage=$stage dist.reproducible=true
    compare stage$stage single 0 || status=1
  done
  # Only the default mode sums with ncclReduce. It needs as many micro-batches on every rank.
  train stage2 "${run[@]}" --gpus "$gpus" dist.zero_stage=2 train.micro_batch_size=1
  compare stage2 single 0.01 || status=1
  return $status
}

# An even number of the GPUs takes part. From four on, each expert has several hosts.
check_layouts() {
  local steps=6 keys=(loss grad_norm) status=0 ranks=$((gpus / 2 * 2)) layout
  local run=(configs/bench/tiny.yaml device=cuda train.precision=bf16 train.batch_size=$((4 * ranks))
    train.micro_batch_size=1 dist.timeout_s=60 'optimizer={name: muon, fallback: {lr: 6e-4}}' model.tie_embeddings=true
    model.layers=4 'model.moe={experts: 8, top_k: 2, shared_experts: 1}')
  local -A layouts=([pipeline]='pipeline: 2, pipeline_chunks: 2' [experts]='expert_parallel: 2, expert_capacity: 1')
  ((ranks % 4 != 0)) || layouts[mixed]='pipeline: 2, pipeline_chunks: 2, expert_parallel: 2, zero_stage: 3'
  train single "${run[@]}" --gpus 1 dist.reproducible=true
  for layout in "${!layouts[@]}"; do
    train "$layout" "${run[@]}" --gpus $ranks "dist={${layouts[$layout]}, reproducible: true}"
    compare "$layout" single 0 || status=1
    # A token that goes to another expert may change the gradient's norm by more than rounding does.
    train "$layout-default" "${run[@]}" --gpus $ranks "dist={${layouts[$layout]}}"
    compare "$layout-default" single 0.05 || status=1
  done
  return $status
}

case $what in
  text) check_text ;;
  fp8) check_fp8 ;;
  ranks) check_ranks ;;
  layouts) check_layouts ;;
  *) exit 2 ;;
esac
