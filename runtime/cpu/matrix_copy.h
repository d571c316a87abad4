// Copies and sums of small matrices, on the calling thread. They convert between fp32 and bf16 as needed.
#pragma once

#include <cstdint>

#include "runtime/cpu/values.h"

namespace lathe::cpu {

// The source is [rows, cols].
void copy_matrix(MatrixView to, MatrixView from, int64_t rows, int64_t cols);
void transpose_matrix(MatrixView to, MatrixView from, int64_t rows, int64_t cols);

// alpha parts + beta addend + bias
struct MatrixSum {
  MatrixView parts{};  // fp32: the first of `part_count` matrices, which are added in order
  int64_t part_count = 1;
  int64_t part_stride = 0;  // elements from one to the next
  float beta = 1;
  MatrixView addend{};  // optional
  Values bias{};        // one row, optional
  float alpha = 1;
};

// `to` may be the addend, or the only part.
void sum_matrices(MatrixView to, const MatrixSum& terms, int64_t rows, int64_t cols);

}  // namespace lathe::cpu
