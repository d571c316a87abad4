// What CUTLASS's kernels for Ampere and for Hopper share.
#pragma once

#include <cutlass/cutlass.h>
#include <cutlass/layout/matrix.h>
#include <cutlass/numeric_types.h>

#include <stdexcept>
#include <string>

#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/matmul/cutlass.h"

namespace lathe::cuda {

using Factor = cutlass::bfloat16_t;

// The elements in 16 bytes, to which every row is aligned.
template <class T>
inline constexpr int kAlignment = 16 / sizeof(T);

inline void check(cutlass::Status status, const char* what) {
  if (status == cutlass::Status::kSuccess) return;
  throw std::runtime_error(std::string("CUTLASS error in ") + what + ": " + cutlassGetStatusString(status));
}

// Calls Kernel<layout of a, layout of b, type of out>::run.
template <template <class, class, class> class Kernel>
void run_for_layout(const GroupedProblems& problems) {
  using cutlass::layout::ColumnMajor;
  using cutlass::layout::RowMajor;
  switch (problems.transposed) {
    case Transposed::neither:
      return Kernel<RowMajor, RowMajor, Factor>::run(problems);
    case Transposed::a:
      return Kernel<ColumnMajor, RowMajor, float>::run(problems);
    case Transposed::b:
      return Kernel<RowMajor, ColumnMajor, Factor>::run(problems);
  }
}

void run_cutlass_sm90(const GroupedProblems& problems);

}  // namespace lathe::cuda
