#!/usr/bin/env bash
# Usage: tests/scripts/run.sh FILE FUNCTION
#
# Runs one test of the scripts: the file's set_up, then the function. They start in a scratch folder whose name has a
# space, next to checkout/, which holds a copy of scripts/ and cmake/.
set -euo pipefail

source_dir=$(realpath "$(dirname "$0")/../..")
test_file=$(realpath "$1")
scratch=$(mktemp -d --tmpdir 'lathe test.XXXXXX')
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir checkout bin
cp -r "$source_dir"/{scripts,cmake} checkout/
touch calls output
export XDG_CACHE_HOME=$scratch/cache
unset CUDNN_FRONTEND_ROOT CUDNN_ROOT CUTLASS_ROOT
unset CONDA_PREFIX CUDACXX CUDA_HOME CUDA_PATH LATHE_JOBS LD_LIBRARY_PATH

fail() {
  printf 'FAILED: %s\n--- output\n%s\n--- calls\n%s\n' "$*" "$(cat "$scratch/output")" "$(cat "$scratch/calls")"
  exit 1
}

skip() {
  echo "skipped: $*"
  exit 77
}

# fake PROGRAM [BODY]: a program that adds its command line to `calls`, then runs BODY. A bare name goes in bin/.
fake() {
  local path=$1
  [[ $path == */* ]] || path=bin/$path
  mkdir -p "$(dirname "$path")"
  rm -f "$path"
  printf '#!%s\necho "%s $*" >>%q\n%s\n' "$BASH" "${1##*/}" "$scratch/calls" "${2:-}" >"$path"
  chmod +x "$path"
}

# run STATUS COMMAND...: runs it with only the fakes and some basic tools on PATH, and expects that exit status.
run() {
  local expected=$1 status=0 tool
  shift
  for tool in awk bash cat date dirname env grep mkdir mktemp mv nproc readlink realpath rm sed sleep tail timeout true uname; do
    [[ -e $scratch/bin/$tool ]] || ln -s "$(type -P "$tool")" "$scratch/bin/$tool"
  done
  PATH=$scratch/bin "$@" >"$scratch/output" 2>&1 || status=$?
  ((status == expected)) || fail "'$*' exited with $status instead of $expected"
}

# expect FILE PATTERN, and its opposite.
expect() { grep -qE -- "$2" "$scratch/$1" || fail "$1 lacks /$2/"; }
expect_no() { ! grep -qE -- "$2" "$scratch/$1" || fail "$1 has /$2/"; }

# shellcheck source=/dev/null
source "$test_file"
set_up
"$2"
