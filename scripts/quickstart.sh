#!/usr/bin/env bash
# Usage: scripts/quickstart.sh [KEY=VALUE...]
#
# Installs what is missing, builds build/lathe, trains a small byte-level model on this checkout's own text for about
# a minute, and prints a sample. It uses a GPU if there is one, and starts runs/quickstart afresh each time.
# KEY=VALUE overrides a setting of configs/quickstart.yaml, as in train.steps=500.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage scripts/quickstart.sh
  exit
fi

run=runs/quickstart
for setting in "$@"; do
  [[ $setting != out=* ]] || run=${setting#out=}
done

# Compiling kernels takes minutes, which only a GPU repays. Every script states both options, so that none inherits
# another's choice from CMake's cache.
cuda=OFF packages=cpu
if has_nvidia_gpu; then cuda=AUTO packages=build; fi
scripts/setup.sh $packages
say "Building build/lathe"
configure build -DLATHE_TESTS=OFF -DLATHE_CUDA=$cuda --log-level=WARNING
cmake --build build --target lathe --parallel "$(job_count)"

say "Training"
build/lathe train configs/quickstart.yaml "$@" --restart
say "A sample"
build/lathe sample "$run" --prompt '// The '
