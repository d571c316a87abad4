#!/usr/bin/env bash
# Usage: scripts/sanitize.sh [--build TARGET | CTEST OPTION...]
#
# Installs what is missing, builds everything but CUDA into build-sanitize/ with Clang, AddressSanitizer and
# UndefinedBehaviorSanitizer, and runs the tests. It fails on a report from any process, also one that a test expects to
# fail.
#
#   --build TARGET  build only that, and run nothing
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage scripts/sanitize.sh
  exit
fi

build="build-sanitize"
target=all
if [[ ${1:-} == --build ]]; then target=${2:?name a target}; fi

scripts/setup.sh build test clang
say "Building"
configure $build -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DLATHE_SANITIZE=ON -DLATHE_CUDA=OFF \
  -DLATHE_TESTS=ON
cmake --build $build --parallel "$(job_count)" --target "$target"
[[ ${1:-} != --build ]] || exit 0

say "Testing"
reports=$PWD/$build/reports
rm -rf "$reports"
mkdir "$reports"
export ASAN_OPTIONS="log_path='$reports/report'" UBSAN_OPTIONS="log_path='$reports/report':print_stacktrace=1"
# LLVM's OpenMP loses a few kilobytes when the number of threads changes.
echo leak:libomp.so >$build/known-leaks
export LSAN_OPTIONS="suppressions='$PWD/$build/known-leaks':print_suppressions=0"
status=0
ctest --test-dir $build --parallel "$(job_count)" --output-on-failure --no-tests=error "$@" || status=$?
if compgen -G "$reports/report*" >/dev/null; then
  head -n 40 "$reports"/report*
  die "the sanitizers' reports are in $reports"
fi
exit $status
