#!/usr/bin/env bash
# Usage: libexec/check-ranks GPUS FOLDER
#
# Trains a tiny model on one GPU and then sharded over GPUS of them, and compares each step's loss and gradient norm:
# digit for digit in reproducible mode, and otherwise to 1%. The runs go into FOLDER. Run it from the bundle's top.
set -euo pipefail

readonly gpus=$1 out=$2 steps=6

# train NAME GPUS SETTING...: writes "loss grad_norm" for each step to FOLDER/NAME.txt.
train() {
  local name=$1 ranks=$2 line
  shift 2
  # The last round of micro-batches leaves some ranks without one.
  bin/lathe train configs/bench/tiny.yaml --restart --gpus "$ranks" out="$out/$name" device=cuda train.steps=$steps \
    train.precision=bf16 train.batch_size=$((gpus * (2 * gpus + 1))) train.micro_batch_size="$gpus" \
    dist.timeout_s=60 optimizer.name=muon optimizer.lr=0.02 "$@"
  while read -r line; do
    [[ $line =~ \"loss\":\ ?([0-9][^,}]*) ]] && printf '%s ' "${BASH_REMATCH[1]}"
    [[ $line =~ \"grad_norm\":\ ?([0-9][^,}]*) ]] && printf '%s' "${BASH_REMATCH[1]}"
    echo
  done <"$out/$name/metrics.jsonl" >"$out/$name.txt"
}

# compare NAME TOLERANCE
compare() {
  awk -v name="$1" -v tolerance="$2" -v steps=$steps '
    function differs(a, b) { return (a - b) ^ 2 > (tolerance * b) ^ 2 }
    FILENAME == ARGV[1] { loss[FNR] = $1; norm[FNR] = $2; next }
    NF == 2 && !differs($1, loss[FNR]) && !differs($2, norm[FNR]) { ++agreed; next }
    { print name ", step " FNR ": loss and grad_norm are " $0 ", and on one GPU " loss[FNR] " " norm[FNR] }
    END { print name ": " agreed + 0 " of " steps " steps agree with one GPU"; exit agreed != steps }
  ' "$out/single.txt" "$out/$1.txt"
}

status=0
train single 1 dist.reproducible=true
for stage in 1 3; do
  train stage$stage "$gpus" dist.zero_stage=$stage dist.reproducible=true
  compare stage$stage 0 || status=1
done
# Only the default mode sums with ncclReduce. It needs as many micro-batches on every rank.
train stage2 "$gpus" dist.zero_stage=2 train.micro_batch_size=1
compare stage2 0.01 || status=1
exit $status
