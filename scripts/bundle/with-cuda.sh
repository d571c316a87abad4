#!/bin/sh
# Usage: libexec/with-cuda COMMAND...
#
# Runs a command so that it can load cuBLAS, cuSOLVER, cuDNN, NVRTC and NCCL: from the folders that are already on
# LD_LIBRARY_PATH, then from a CUDA toolkit of the bundle's major version, then from the nvidia-* Python packages that
# come with PyTorch. It needs nothing but a shell.

major=
while read -r key value; do
  if [ "$key" = cuda ]; then major=$value; fi
done <"${0%/*}/../MANIFEST"

add_folder() {
  LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$1
  export LD_LIBRARY_PATH
}

use_toolkit() {
  nvcc=$(command -v nvcc)
  for toolkit in "${CUDA_HOME:-}" "${CUDA_PATH:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda /usr/local/cuda-"$major"* /opt/cuda; do
    [ -n "$toolkit" ] || continue
    for folder in "$toolkit/lib64" "$toolkit/lib"; do
      # A toolkit may be installed in part.
      set -- "$folder"/libcusolver.so.*
      if [ -e "$folder/libcublasLt.so.$major" ] && [ -e "$1" ]; then
        add_folder "$folder"
        return
      fi
    done
  done
}

# CUDA 13's packages share nvidia/cu13/lib; those of CUDA 12 have a folder each.
use_python_packages() {
  command -v python3 >/dev/null || return
  folders=$(python3 -c '
import glob, nvidia
print(":".join(folder for root in nvidia.__path__ for folder in sorted(glob.glob(glob.escape(root) + "/*/lib"))))
' 2>/dev/null)
  if [ -n "$folders" ]; then add_folder "$folders"; fi
}

if [ -n "$major" ]; then
  use_toolkit
  use_python_packages
fi
exec "$@"
