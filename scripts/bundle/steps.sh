# shellcheck shell=bash disable=SC2154
# How check-gpu runs a step and writes it down. It sets `out` and `scratch`. The report and the archive are brought up
# to date after each step, so that a node that is taken away still leaves both.

logs=$scratch/logs/$(date -u +%H%M%S)-$$
table=
steps=0 failures=0 step_seconds=0
readonly fallback_lines='GPU FAST PATH|without tensor cores'

tell() { printf '%s\n' "$@" | tee -a "$out/report.md"; }

begin_report() {
  local cards
  [[ ! -f $out/logs.tar.gz ]] || tar -xzf "$out/logs.tar.gz" -C "$scratch" || exit 2
  mkdir -p "$logs"
  cards=$(nvidia-smi --query-gpu=name,driver_version,memory.total,power.limit --format=csv,noheader 2>/dev/null) ||
    cards='nvidia-smi shows no GPU'
  tell "# lathe on $(uname -n): $1" '' "$(date -u '+%Y-%m-%d %H:%M UTC'), with logs in ${logs#"$scratch"/}" '' '~~~' \
    "$(cat MANIFEST)" "$cards" "$(nproc) cores"
  [[ -z ${LATHE_DISABLE_FAST_PATHS:-} ]] || tell "LATHE_DISABLE_FAST_PATHS=$LATHE_DISABLE_FAST_PATHS"
  tell '~~~' ''
}

begin_part() { part_start=$SECONDS part_seconds=${LATHE_CHECK_SECONDS:-$1}; }

# run STEP PERCENT COMMAND...: stops the command once that share of the part's time has gone. So a step also gets the
# time that earlier ones left.
run() {
  local step=$1 limit=$((part_start + (part_seconds * $2 + 99) / 100 - SECONDS)) started=$SECONDS status=124
  shift 2
  printf '$ %s\n' "$*" >"$logs/$step.log"
  if ((limit > 0)); then
    timeout --kill-after=3 "$limit" "$@" >>"$logs/$step.log" 2>&1 </dev/null
    status=$?
  fi
  step_seconds=$((SECONDS - started))
  if ((status == 137 && step_seconds >= limit)); then status=124; fi
  return "$status"
}

log_has() { grep -qsE "$2" "$logs/$1.log"; }

# record STEP VERDICT [show]: with the end of the log if it failed or is to be shown, and with any fallback, since
# figures and passes from a plain path must not count for the fast one.
record() {
  local step=$1 verdict=$2 log=$logs/$1.log
  if log_has "$step" "$fallback_lines"; then verdict+=', and a fast path was not used'; fi
  steps=$((steps + 1))
  if [[ $verdict == FAILED* ]]; then failures=$((failures + 1)); fi
  table+="| $step | $verdict | $step_seconds |"$'\n'
  tell "## $step: $verdict ($step_seconds s)" ''
  if log_has "$step" "$fallback_lines"; then tell '~~~' "$(grep -E "$fallback_lines" "$log" | awk '!seen[$0]++')" '~~~' ''; fi
  if [[ -f $log && (${3:-} == show || $verdict == FAILED*) ]]; then tell '~~~' "$(tail -n 100 "$log")" '~~~' ''; fi
  step_seconds=0
  tar -czf "$out/logs.partial" -C "$scratch" logs && mv "$out/logs.partial" "$out/logs.tar.gz"
}

end_report() {
  tell '| Step | Result | Seconds |' '|---|---|---|' "$table"
  echo "$failures of $steps steps failed in $SECONDS s; see $out/report.md"
  ((failures == 0))
}

verdict_of_status() {
  case $1 in
    0) echo passed ;;
    124) echo "FAILED: out of time" ;;
    *) echo "FAILED: exit status $1" ;;
  esac
}

verdict_of_tests() {
  local step=$1 status=$2 passed skipped
  passed=$(grep -c '^\[       OK \]' "$logs/$step.log")
  skipped=$(sed -n 's/^\[  SKIPPED \] \([0-9]*\) tests\?,.*/\1/p' "$logs/$step.log")
  if ((status != 0)); then
    echo "$(verdict_of_status "$status"), with $passed passed"
  elif [[ -n $skipped ]]; then
    echo "FAILED: $skipped skipped, with $passed passed"
  elif ((passed == 0)); then
    echo "FAILED: no test ran"
  else
    echo "passed: $passed tests"
  fi
}

# check_tests STEP PERCENT PROGRAM FILTER
check_tests() {
  run "$1" "$2" libexec/with-cuda "libexec/$3" --gtest_filter="$4" --gtest_color=no
  record "$1" "$(verdict_of_tests "$1" $?)"
}

# measure STEP PERCENT COMMAND...
measure() {
  run "$@"
  record "$1" "$(verdict_of_status $?)" show
}
