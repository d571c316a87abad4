#!/usr/bin/env bash
# Usage: check-gpu FOLDER [PART...]
#
# Checks lathe on this node, and prints each result at once. `first` takes under two minutes and any other part under
# ten. `all` runs them in this order.
#
#   first       the default: `lathe doctor`, GPT-2's tokens/s, its time by op, and a run on text against the CPU's
#   tests       the GPU tests, and sharded training if there are several GPUs
#   sanitizers  op tests under compute-sanitizer
#   speed       GPT-2 without each fast path in turn, and beside torch.compile
#   fp8         GPT-2 in fp8 beside bf16: their speeds, and their losses on text
#   optimizers  what Muon and SOAP add to a step
#   experts     the 1B MoE model
#   layouts     pipeline and expert parallelism against one GPU, if there are several
#   cpu         speed on this node's cores, and beside PyTorch
#
# Adds to FOLDER/report.md and FOLDER/logs.tar.gz. Exits 0 only if no step failed; a test that is skipped, as all are
# without a GPU, counts as a failure. LATHE_CHECK_SECONDS sets another limit for each part.
set -uo pipefail

readonly all_parts=(first tests sanitizers speed fp8 optimizers experts layouts cpu)

refuse_arguments() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0"
  exit "$1"
}

[[ ${1:-} != -h && ${1:-} != --help ]] || refuse_arguments 0
[[ ${1:--} != -* && ${LATHE_CHECK_SECONDS:-1} =~ ^[1-9][0-9]*$ ]] || refuse_arguments 2
parts=("${@:2}")
if [[ $# == 1 ]]; then parts=(first); elif [[ ${parts[*]} == all ]]; then parts=("${all_parts[@]}"); fi
for part in "${parts[@]}"; do
  [[ $part =~ ^[a-z0-9]+$ && " ${all_parts[*]} " == *" $part "* ]] || refuse_arguments 2
done

mkdir -p -- "$1" && out=$(realpath -- "$1") && : >>"$out/report.md" && scratch=$(mktemp -d) || exit 2
trap 'rm -rf -- "$scratch"' EXIT
cd "$(dirname "$(realpath "$0")")" || exit 1
export LATHE_SOURCE_DIR=$PWD PYTHONUNBUFFERED=1
# shellcheck source=scripts/bundle/steps.sh
source libexec/steps

readonly gpt2=configs/bench/gpt2-gpu.yaml gpu_tests='*cuda*:*Cuda*:*Gpu*'

# nvidia-smi ignores CUDA_VISIBLE_DEVICES.
if [[ -v CUDA_VISIBLE_DEVICES ]]; then
  gpus=$(awk -F, '{ print NF }' <<<"$CUDA_VISIBLE_DEVICES")
else
  gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU')
fi

check_doctor() {
  local verdict
  run doctor "$1" bin/lathe doctor
  verdict=$(verdict_of_status $?)
  if [[ $verdict == passed ]] && ! log_has doctor '^cuda: .*, sm_[0-9]+$'; then
    verdict='FAILED: there is no GPU'
  elif [[ $verdict == passed ]] && log_has doctor '^cuda: .*, sm_90$' && ! log_has doctor '^ +ok +cudnn_attention'; then
    verdict="FAILED: cuDNN's attention does not run on this Hopper card"
  fi
  record doctor "$verdict" show
}

# The steps that were taken give a figure even if the run then fails or is out of time.
check_tokens_per_second() {
  local verdict
  run tokens "$1" bin/lathe train $gpt2 device=cuda out="$scratch/gpt2"
  verdict=$(verdict_of_status $?)
  libexec/measure summary "$gpus" "$scratch/gpt2" >>"$logs/tokens.log" 2>&1 || [[ $verdict != passed ]] ||
    verdict='FAILED: no figure'
  rm -rf -- "$scratch/gpt2"
  record tokens "$verdict" show
}

# check_sanitizer TOOL PERCENT FILTER. It slows kernels down many times over, so it checks what it can in its time.
check_sanitizer() {
  local tool=$1 status sanitizer
  if ! sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer); then
    record "$tool" "not run: compute-sanitizer is not installed"
    return
  fi
  run "$tool" "$2" libexec/with-cuda "$sanitizer" --tool "$tool" --error-exitcode 1 --report-api-errors no \
    libexec/lathe_tests --gtest_filter="$3" --gtest_color=no
  status=$?
  if log_has "$tool" 'Device not supported'; then
    record "$tool" "not run: compute-sanitizer does not support this device"
  elif ((status == 124)) && ! log_has "$tool" '^=+ +(Invalid|Error: Race|Warning: Race)|^\[  FAILED  \]'; then
    record "$tool" "unfinished: no finding so far"
  else
    record "$tool" "$(verdict_of_tests "$tool" "$status")"
  fi
}

# without 'PATH,...' COMMAND...
without() { LATHE_DISABLE_FAST_PATHS=$1${LATHE_DISABLE_FAST_PATHS:+,$LATHE_DISABLE_FAST_PATHS} "${@:2}"; }

# The number after a step's name is the percentage of the part's time by which it must end.
part_first() {
  check_doctor 30
  check_tokens_per_second 65
  measure profile 85 bin/lathe bench $gpt2 device=cuda --seconds 0
  measure text 100 libexec/check-losses text "$scratch/text"
}

part_tests() {
  # One test does not apply where a scheduler has chosen the GPUs.
  check_tests full_size 25 lathe_cuda_tests "*${CUDA_VISIBLE_DEVICES+-Probe.AGpuThatShowsIsNeverAbsent}"
  check_tests ops_and_training 65 lathe_tests "$gpu_tests"
  without cudnn_attention,cutlass_products check_tests fallbacks 75 lathe_tests 'Ops.*/cuda:KernelPaths.*/cuda'
  check_tests command 85 lathe_command_tests "$gpu_tests"
  if ((gpus > 1)); then
    measure sharding 100 libexec/check-losses ranks "$scratch/ranks" "$gpus"
  else
    record sharding 'not run: it needs several GPUs'
  fi
}

# These look at our kernels, and at what CUTLASS does with the addresses that we give it.
part_sanitizers() {
  without cudnn_attention check_sanitizer memcheck 60 'Ops.Match*/cuda:TensorMath.*/cuda:KernelPaths.*/cuda:Fp8.*/cuda'
  without cudnn_attention,cutlass_products check_sanitizer racecheck 100 \
    'Ops.MatchTheReferenceInBf16/cuda:KernelPaths.Attention*/cuda:KernelPaths.Norm*/cuda:Fp8.Codes*/cuda'
}

part_speed() {
  measure fast_paths 25 bin/lathe bench $gpt2 device=cuda --fast-paths --seconds 25
  measure pytorch 100 python3 -B bench/compare.py --lathe bin/lathe --device cuda --compile gpt2-gpu \
    --json "$logs/pytorch.json"
}

part_fp8() {
  measure fp8_speed 70 libexec/measure fp8 "$gpus" "$scratch"
  measure fp8_losses 100 libexec/check-losses fp8 "$scratch/fp8"
}

part_optimizers() { measure optimizers 100 libexec/measure optimizers "$gpus" "$scratch"; }

part_experts() { measure experts 100 libexec/measure experts "$gpus" "$scratch"; }

part_layouts() {
  if ((gpus > 1)); then
    measure layouts 100 libexec/check-losses layouts "$scratch/layouts" "$gpus"
  else
    record layouts 'not run: it needs several GPUs'
  fi
}

part_cpu() {
  measure cores 35 libexec/measure cores "$gpus" "$scratch"
  measure cpu_pytorch 100 python3 -B bench/compare.py --lathe bin/lathe --device cpu tiny small moe gpt2 \
    --json "$logs/cpu_pytorch.json"
}

begin_report "${parts[*]}"
for part in "${parts[@]}"; do
  if [[ $part == first ]]; then begin_part 115; else begin_part 570; fi
  "part_$part"
done
end_report
