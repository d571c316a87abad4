#!/usr/bin/env bash
# Usage: scripts/fetch-nvidia.sh [build] [test]
#
# Unpacks those of cmake/nvidia-packages.txt that are missing into ~/.cache/lathe/nvidia, after checking their
# checksums. scripts/setup.sh calls it where there is a CUDA toolkit. A failure is a warning, since lathe still builds.
#
#   build  cuDNN's front end and CUTLASS, and cuDNN itself unless the machine has it
#   test   the tools that read machine code
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/lathe/nvidia

# fetch PACKAGE: its folder appears whole or not at all.
fetch() {
  local pin folder draft
  pin=$(grep "^$1==" cmake/nvidia-packages.txt) || return 0
  folder=$cache/${pin%% *}
  folder=${folder/==/-}
  [[ ! -d $folder ]] || return 0
  say "Fetching ${pin%% *} into $cache"
  if mkdir -p "$cache" && draft=$(mktemp -d "$cache/draft.XXXXXX") && echo "$pin" >"$draft/pin.txt" &&
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --retries 1 \
      --no-deps --no-compile --only-binary=:all: \
      --python-version 3.12 --platform "manylinux_2_27_$(uname -m)" --platform "manylinux2014_$(uname -m)" \
      --require-hashes --requirement "$draft/pin.txt" --target "$draft/package"; then
    mv -T "$draft/package" "$folder" || [[ -d $folder ]]
  else
    warn "pip could not fetch ${pin%% *}. lathe builds without it; to have it, run this again with a network"
  fi
  rm -rf "${draft:-}"
}

# has_cudnn MAJOR: looks where cmake/CudaLibraries.cmake does. pip's must be for this major version of CUDA.
has_cudnn() {
  [[ -n ${CUDNN_ROOT:-} || -e ${CONDA_PREFIX:-}/include/cudnn_graph.h ]] ||
    "$(nvcc_path)" -E -x c++ -include cudnn_graph.h /dev/null &>/dev/null ||
    python3 -c "import importlib.metadata as m; m.version('nvidia-cudnn-cu$1')" 2>/dev/null
}

for group in "${@:-build}"; do
  case $group in
    build)
      [[ -n ${CUDNN_FRONTEND_ROOT:-} ]] || fetch nvidia-cudnn-frontend
      [[ -n ${CUTLASS_ROOT:-} ]] || fetch nvidia-cutlass
      major=$("$(nvcc_path)" --version | sed -n 's/.*release \([0-9]*\).*/\1/p') || true
      has_cudnn "$major" || fetch "nvidia-cudnn-cu$major"
      ;;
    test)
      fetch nvidia-cuda-cuobjdump
      fetch nvidia-cuda-nvdisasm
      ;;
    -h | --help) usage scripts/fetch-nvidia.sh ;;
    *) die "there is no group '$group'; use build or test" ;;
  esac
done
