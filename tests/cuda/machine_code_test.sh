#!/usr/bin/env bash
# Usage: machine_code_test.sh CUOBJDUMP NVDISASM PROGRAM
#
# The program's three kernels for sm_90a multiply by wgmma (HGMMA), load by TMA (UTMALDG) and keep nothing in local
# memory (STL).
set -euo pipefail

NVDISASM_PATH=$(dirname "$2") "$1" --dump-sass --gpu-architecture sm_90a "$3" | awk '
  /^arch = / { is_90a = $3 == "sm_90a" }
  is_90a && /Function : / { ++kernels }
  is_90a && match($0, /HGMMA|UTMALDG| STL/) { ++count[kernels, substr($0, RSTART, RLENGTH)] }
  END {
    for (k = 1; k <= kernels; ++k) {
      printf "kernel %d: %d HGMMA, %d UTMALDG, %d STL\n", k, count[k, "HGMMA"], count[k, "UTMALDG"], count[k, " STL"]
      sound += count[k, "HGMMA"] > 0 && count[k, "UTMALDG"] > 0 && count[k, " STL"] == 0
    }
    exit !(kernels == 3 && sound == 3)
  }'
