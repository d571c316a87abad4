#!/usr/bin/env bash
# Usage: libexec/measure summary|fp8|optimizers|experts|cores GPUS FOLDER
#
# Prints speeds on this node. Runs go into FOLDER, and are deleted once read. Run it from the bundle's top.
#
#   summary     the speed, losses and memory of the run that is in FOLDER
#   fp8         gpt2-gpu in fp8 beside bf16, and by op
#   optimizers  what Muon and SOAP add to a step of gpt2-gpu, and what their fast paths gain
#   experts     the 1B MoE model on one GPU and on GPUS of them; by op and without each fast path, two layers
#   cores       the CPU's speed by the number of threads
set -euo pipefail
shopt -s inherit_errexit

mkdir -p -- "$3"
scratch=$(mktemp -d -- "$3/measure.XXXXXX")
readonly what=$1 gpus=$2 folder=$3 scratch run=$scratch/run
readonly gpt2=configs/bench/gpt2-gpu.yaml
readonly moe=(configs/moe-1b-muon.yaml data.train=null data.val=null data.synthetic_tokens=8000000 train.tokens=null
  'schedule={name: constant, warmup_steps: 0}')
readonly soap=(optimizer.max_precond_dim=4096 optimizer.allow_tf32=true)
trap 'rm -rf -- "$scratch"' EXIT

# values KEY RUN: one for each step.
values() { sed -n "s/.*\"$1\": \?\([^,}]*\).*/\1/p" "$2/metrics.jsonl"; }

# median KEY RUN: of the steps after the second.
median() {
  values "$@" | tail -n +3 | sort -g | awk '{ x[NR] = $1 } END { if (NR == 0) exit 1; print x[int((NR + 1) / 2)] }'
}

# step_ms CONFIG ARGUMENT...: trains, and prints the time of a step.
step_ms() {
  bin/lathe train "$@" --restart device=cuda out="$run" >/dev/null
  median step_ms "$run"
}

# figure KEY COMMAND...: the first number of that name in the JSON that the command prints.
figure() {
  local figures
  figures=$("${@:2}" --json)
  [[ $figures =~ \"$1\":\ ?([0-9.e+-]+) ]]
  echo "${BASH_REMATCH[1]}"
}

# update_ms RULE SETTING...: the time of its update of GPT-2, as a mean over the period of its refreshes.
update_ms() { figure step_ms bin/lathe bench optim $gpt2 device=cuda optimizer.name="$1" "${@:2}" --rules "$1"; }

# row FORMAT NAME A B FIGURES: prints NAME and the figures, which are expressions in a and b.
row() { awk -v name="$2" -v a="$3" -v b="$4" "BEGIN { printf \"$1\\n\", name, $5 }"; }

summary() {
  local speed bytes
  speed=$(median tokens_per_s "$folder")
  bytes=$(values peak_memory_bytes "$folder" | tail -n 1)
  values loss "$folder" | awk '{ losses = losses sprintf(" %.4f", $1) } END { print "losses:" losses }'
  row '%s: %.0f tokens/s, in %.1f GB at most' 'GPT-2 124M' "$speed" "$bytes" 'a, b / 1e9'
}

fp8() {
  local precision ms first=
  printf '%-12s%12s%14s%12s\n' precision 'step ms' tokens/s speed-up
  for precision in bf16 fp8; do
    ms=$(step_ms $gpt2 train.precision=$precision train.steps=10)
    row '%-12s%12.1f%14.0f%12.3f' $precision "$ms" "${first:=$ms}" 'a, 524288e3 / a, b / a'
  done
  bin/lathe bench $gpt2 device=cuda train.precision=fp8 --seconds 0
}

# gains RULE 'PATH...' SETTING...: the time of the rule's update without each of the paths in turn.
gains() {
  local rule=$1 paths=$2 path with without
  shift 2
  with=$(update_ms "$rule" "$@")
  for path in $paths; do
    without=$(LATHE_DISABLE_FAST_PATHS=${LATHE_DISABLE_FAST_PATHS:+$LATHE_DISABLE_FAST_PATHS,}$path update_ms "$rule" "$@")
    row '%-40s%12.2f%12.2f%8.3f' "$rule, $path" "$with" "$without" 'a, b, b / a'
  done
}

optimizers() {
  local step adamw
  step=$(step_ms $gpt2 train.steps=5)
  adamw=$(update_ms adamw)
  echo "A step of 524,288 tokens with AdamW takes $step ms, of which the update is $adamw ms."
  printf '%-40s%12s%16s\n' rule 'update ms' 'added to step'
  cost() {
    local ms
    ms=$(update_ms "${@:2}")
    row '%-40s%12.1f%15.1f%%' "$1" "$ms" "$adamw" "a, 100 * (a - b) / $step"
  }
  cost muon muon
  cost 'soap, precondition_frequency 50' soap "${soap[@]}" optimizer.precondition_frequency=50
  cost 'soap, at the default frequency' soap "${soap[@]}"
  printf '\n%-40s%12s%12s%8s\n' 'fast path' 'with, ms' 'without, ms' ratio
  gains muon symmetric_panels
  gains soap 'tf32 symmetric_panels concurrent_qr' "${soap[@]}"
}

experts() {
  local count ms
  printf '%-8s%12s%14s%18s\n' GPUs 'step ms' tokens/s 'tokens/s per GPU'
  for count in 1 $((gpus > 1 ? gpus : 0)); do
    ((count > 0)) || continue
    ms=$(step_ms "${moe[@]}" --gpus "$count" train.steps=5)
    row '%-8s%12.1f%14.0f%18.0f' "$count" "$ms" "$count" 'a, 524288e3 / a, 524288e3 / a / b'
  done
  local two_layers=("${moe[@]}" device=cuda model.layers=2 train.batch_size=16)
  bin/lathe bench "${two_layers[@]}" --seconds 2
  bin/lathe bench "${two_layers[@]}" --fast-paths
}

cores() {
  local all threads counts=() speed first=
  all=$(nproc)
  for ((threads = 1; threads < all; threads *= 4)); do counts+=("$threads"); done
  printf '%-8s%12s%12s\n' threads tokens/s speed-up
  for threads in "${counts[@]}" "$all"; do
    speed=$(figure tokens_per_s bin/lathe bench configs/bench/small.yaml device=cpu train.threads="$threads")
    row '%-8s%12.0f%12.2f' "$threads" "$speed" "${first:=$speed}" 'a, a / b'
  done
  bin/lathe bench configs/bench/small.yaml device=cpu
}

case $what in
  summary | fp8 | optimizers | experts | cores) "$what" ;;
  *) exit 2 ;;
esac
