# shellcheck shell=bash disable=SC2016
# The scripts inside the bundle, on a made-up node. CUDA 99 keeps this machine's own toolkit out of it.

set_up() {
  mkdir -p lathe/bin lathe/libexec
  install checkout/scripts/bundle/check-gpu.sh lathe/check-gpu
  install checkout/scripts/bundle/steps.sh lathe/libexec/steps
  install checkout/scripts/bundle/check-losses.sh lathe/libexec/real-check-losses
  fake lathe/libexec/check-losses
  install checkout/scripts/bundle/measure.sh lathe/libexec/real-measure
  fake lathe/libexec/measure 'echo "figures of $1"'
  install checkout/scripts/bundle/lathe.sh lathe/bin/lathe
  install checkout/scripts/bundle/with-cuda.sh lathe/libexec/with-cuda
  echo 'cuda 99' >lathe/MANIFEST
  fake_lathe
  local program
  for program in lathe_tests lathe_cuda_tests lathe_command_tests; do
    fake lathe/libexec/$program 'echo "[       OK ] Ops.Match/cuda (1 ms) without [$LATHE_DISABLE_FAST_PATHS]"'
  done
  fake compute-sanitizer 'echo "[       OK ] Ops.Match/cuda (9 ms)"'
  fake python3 'if [[ $1 == -c ]]; then echo /site/nvidia/cu99/lib; else echo "python searches [$LD_LIBRARY_PATH]"; fi'
  for program in gzip sort tar tee; do ln -s "$(type -P $program)" bin/; done
  unset CUDA_VISIBLE_DEVICES LATHE_DISABLE_FAST_PATHS
}

# fake_lathe [BODY [VERDICT OF CUDNN]]
fake_lathe() {
  fake lathe/libexec/lathe "${1:-}"'
    echo "lathe searches [$LD_LIBRARY_PATH]"
    [[ $1 != doctor ]] || printf "%s\n" "cuda: NVIDIA H100, sm_90" "    '"${2:-ok}"'      cudnn_attention"'
}

test_prefers_a_whole_toolkit_and_adds_pips_folders() {
  mkdir -p toolkit/lib64
  touch toolkit/lib64/libcublasLt.so.99
  CUDA_HOME=$PWD/toolkit run 0 lathe/bin/lathe
  expect output '\[/site/nvidia/cu99/lib\]'
  touch toolkit/lib64/libcusolver.so.98
  CUDA_HOME=$PWD/toolkit LD_LIBRARY_PATH=/mine run 0 lathe/bin/lathe
  expect output '\[/mine:[^:]*/toolkit/lib64:/site/nvidia/cu99/lib\]'
}

test_the_command_works_through_a_link() {
  ln -s "$PWD/lathe/bin/lathe" bin/lathe
  run 0 lathe sample 'my run'
  expect calls '^lathe sample my run$'
}

test_the_figure_comes_first_and_is_printed() {
  run 0 lathe/check-gpu report
  [[ $(sed -n 's/^## \([a-z]*\): passed.*/\1/p' output | xargs) == 'doctor tokens profile text' ]] || fail "other steps"
  expect output 'figures of summary'
  expect report/report.md 'figures of summary'
  expect_no calls '^(lathe_tests|python3 -B)'
}

test_commands_add_to_one_report_and_one_archive() {
  run 0 lathe/check-gpu report
  run 0 lathe/check-gpu report tests experts
  [[ $(echo report/*) == 'report/logs.tar.gz report/report.md' ]] || fail "other files"
  expect report/report.md '^\| tokens \| passed'
  expect report/report.md '^\| ops_and_training \| passed: 1 tests'
  expect report/report.md 'figures of experts'
  tar -xzf report/logs.tar.gz
  cat logs/*/{tokens,fallbacks}.log >logs.txt
  expect logs.txt 'train configs/bench/gpt2-gpu.yaml'
  expect logs.txt 'without \[cudnn_attention,cutlass_products\]'
  run 2 lathe/check-gpu report sped
}

test_all_runs_every_part_and_leaves_pytorch_its_own_libraries() {
  run 0 lathe/check-gpu report all
  local step
  for step in text command racecheck fast_paths pytorch fp8_speed fp8_losses optimizers experts cores cpu_pytorch; do
    expect report/report.md "^\| $step \| passed"
  done
  expect report/report.md 'lathe searches \[/site/nvidia/cu99/lib\]'
  expect report/report.md 'python searches \[\]'
}

test_a_fallback_shows_even_in_a_test_that_passes() {
  fake lathe/libexec/lathe_tests 'echo "warning: GPU FAST PATH cutlass_products IS WRONG" >&2; echo "[       OK ] A.B"'
  run 0 lathe/check-gpu report tests
  expect report/report.md 'ops_and_training \| passed: 1 tests, and a fast path was not used'
  expect report/report.md 'cutlass_products IS WRONG'
  expect report/report.md 'command \| passed: 1 tests \|'
}

test_a_hopper_card_must_run_cudnn_and_there_must_be_a_card() {
  fake_lathe '' refused
  run 1 lathe/check-gpu report
  expect report/report.md 'doctor \| FAILED: cuDNN'
  fake lathe/libexec/lathe 'echo "cuda: this machine has no NVIDIA GPU"'
  run 1 lathe/check-gpu report
  expect report/report.md 'doctor \| FAILED: there is no GPU'
}

test_a_skipped_test_fails() {
  fake lathe/libexec/lathe_tests 'echo "[       OK ] A.B/cuda"; echo "[  SKIPPED ] 2 tests, listed below:"'
  run 1 lathe/check-gpu report tests
  expect report/report.md 'ops_and_training \| FAILED: 2 skipped'
}

test_running_no_test_fails() {
  fake lathe/libexec/lathe_tests 'echo "[  PASSED  ] 0 tests."'
  run 1 lathe/check-gpu report tests
  expect report/report.md 'ops_and_training \| FAILED: no test ran'
}

test_a_hung_run_still_gives_its_figure_and_the_rest_go_on() {
  fake_lathe '[[ $1 != train ]] || exec sleep 600'
  LATHE_CHECK_SECONDS=12 run 1 lathe/check-gpu report
  expect report/report.md 'tokens \| FAILED: out of time'
  expect report/report.md 'figures of summary'
  expect report/report.md 'text \| passed'
}

test_a_finding_of_the_sanitizer_fails_even_if_time_runs_out() {
  fake compute-sanitizer '[[ $2 == memcheck ]] && echo "========= Invalid __global__ write of size 4 bytes"; exit 124'
  run 1 lathe/check-gpu report sanitizers
  expect report/report.md 'memcheck \| FAILED'
  expect report/report.md 'racecheck \| unfinished'
}

test_a_device_that_the_sanitizer_refuses_is_no_failure() {
  fake compute-sanitizer 'echo "========= Error: Device not supported."; exit 1'
  run 0 lathe/check-gpu report sanitizers
  expect report/report.md 'memcheck \| not run'
}

test_shards_over_the_gpus_that_it_may_use() {
  fake nvidia-smi 'printf "GPU %s: H100\n" 0 1 2'
  run 0 lathe/check-gpu report tests
  expect calls '^check-losses ranks .* 3$'
  CUDA_VISIBLE_DEVICES=2 run 0 lathe/check-gpu report tests
  expect report/report.md 'sharding \| not run'
}

# fake_training RUN LOSS [STEPS]: that run logs this loss at the steps that match, by default the sixth. All else is 5.25.
fake_training() {
  fake bin/lathe 'out=${*: -3:1}; out=${out#out=}; steps=${*: -2:1}; mkdir -p "$out"
    for ((step = 1; step <= ${steps#*=}; ++step)); do
      loss=5.25
      if [[ $step == '"${3:-6}"' && $out == */'"$1"' ]]; then loss='"$2"'; fi
      echo "{\"step\":$step,\"loss\":$loss,\"grad_norm\":1.5e-1}"
    done >"$out/metrics.jsonl"'
}

test_the_gpus_loss_on_text_is_held_against_the_cpus() {
  fake_training gpu 5.3
  run 0 lathe/libexec/real-check-losses text runs
  local loss
  for loss in 5.4 null; do
    fake_training gpu $loss
    run 1 lathe/libexec/real-check-losses text runs
    expect output 'gpu: 39 of 40 steps agree with cpu'
  done
}

test_fp8_is_held_against_bf16_at_each_step_and_more_tightly_at_the_end() {
  fake_training fp8 5.4
  run 0 lathe/libexec/real-check-losses fp8 runs
  expect calls '^lathe train .* device=cuda train.precision=fp8'
  fake_training fp8 5.5
  run 1 lathe/libexec/real-check-losses fp8 runs
  expect output 'fp8: 99 of 100 steps agree with bf16'
  fake_training fp8 5.4 '9?'
  run 1 lathe/libexec/real-check-losses fp8 runs
  expect output '5.325 in fp8, and 5.25 in bf16'
}

test_only_the_default_mode_may_round_differently() {
  fake_training stage2 5.2500005
  run 0 lathe/libexec/real-check-losses ranks runs 4
  expect calls '^lathe train .* --gpus 4 .*zero_stage=3 dist.reproducible=true'
  fake_training stage3 5.2500005
  run 1 lathe/libexec/real-check-losses ranks runs 4
  expect output 'stage3, step 6'
  local loss
  for loss in 5.4 null; do
    fake_training stage2 $loss
    run 1 lathe/libexec/real-check-losses ranks runs 4
    expect output 'stage2: 5 of 6'
  done
}

test_each_layout_is_held_against_one_gpu() {
  fake_training mixed 5.2500005
  run 0 lathe/libexec/real-check-losses layouts runs 3
  expect calls '^lathe train .* --gpus 2 dist=.pipeline: 2, .*reproducible: true'
  expect calls '^lathe train .* --gpus 2 dist=.expert_parallel: 2'
  run 1 lathe/libexec/real-check-losses layouts runs 8
  expect output 'mixed, step 6'
  fake_training experts-default 6
  run 1 lathe/libexec/real-check-losses layouts runs 2
  expect output 'experts-default: 5 of 6'
}

# Steps take 900, 900, 1000, 700 and 4000 ms. An update takes 10 ms with AdamW, and otherwise 25, or 50 without tf32.
fake_timings() {
  fake bin/lathe 'if [[ $1 == bench ]]; then
      [[ $* == *adamw* ]] && ms=10 || ms=25
      [[ ${LATHE_DISABLE_FAST_PATHS:-} != tf32 ]] || ms=50
      [[ $* =~ threads=([0-9]+) ]] && threads=${BASH_REMATCH[1]}
      echo "{\"tokens_per_s\":$((100 + 100 * ${threads:-0})),\"rules\":[{\"step_ms\":$ms,\"plain_step_ms\":1}]}"
      exit
    fi
    out=${!#}; mkdir -p "${out#out=}"
    for ms in 900 900 1000 700 4000; do
      echo "{\"loss\":1.5,\"step_ms\":$ms,\"tokens_per_s\":$((524288000 / ms)),\"peak_memory_bytes\":2.5e10}"
    done >"${out#out=}/metrics.jsonl"'
}

test_measures_from_the_steps_after_the_warm_up() {
  fake_timings
  run 0 lathe train out=runs/run
  run 0 lathe/libexec/real-measure summary 1 runs/run
  expect output '524288 tokens/s, in 25.0 GB'
  expect output '^losses:( 1.5000){5}$'
  run 0 lathe/libexec/real-measure optimizers 1 runs
  expect output '^muon +25.0 +1.5%$'
  expect output '^soap, tf32 +25.00 +50.00 +2.000$'
  expect calls 'optimizer.name=soap .*precondition_frequency=50'
  run 0 lathe/libexec/real-measure fp8 1 runs
  expect output '^fp8 +1000.0 +524288 +1.000$'
  expect calls '^lathe train .*train.precision=fp8'
  run 0 lathe/libexec/real-measure experts 4 runs
  expect output '^4 +1000.0 +524288 +131072$'
  fake nproc 'echo 6'
  run 0 lathe/libexec/real-measure cores 1 runs
  expect output '^4 +500 +2.50$'
  expect output '^6 +700 +3.50$'
  [[ $(echo runs/*) == runs/run ]] || fail "a run was left behind, or the user's own is gone"
}

test_a_run_that_fails_gives_no_figure() {
  fake_timings
  fake bin/lathe 'exit 1'
  run 1 lathe/libexec/real-measure experts 1 runs
  expect_no output '^1 '
}
