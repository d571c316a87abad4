// One tile of a matmul, and the three ways to compute it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/matmul/gemm.h"
#include "runtime/cpu/matmul/tiling.h"
#include "runtime/cpu/values.h"
#include "runtime/kernels.h"

namespace lathe::cpu {

// A matrix with a unit stride along its rows, or down its columns if `transposed`.
struct Factor {
  MatrixView stored{};
  bool transposed = false;
  Triangle triangle = Triangle::both;
  bool in_pairs = false;  // our kernel multiplies this bf16 factor as it is, two elements of the depth to a word

  int64_t words(int64_t elements) const { return in_pairs ? (elements + 1) / 2 : elements; }
  int64_t elements(int64_t words) const { return in_pairs ? 2 * words : words; }

  // The stored elements from the factor's [row, col] on.
  MatrixView from(int64_t row, int64_t col) const { return transposed ? stored.from(col, row) : stored.from(row, col); }
};

// A whole factor b [depth, cols], in the order in which our kernel reads it.
struct PackedFactor {
  float* data = nullptr;
  int64_t cols = 0;
};

// out = alpha a[rows, depth] b[depth, cols] + beta addend + bias. All but a and b are fp32, and start at the tile.
struct MatmulTile {
  Factor a{};
  Factor b{};
  PackedFactor packed_b{};  // optional
  Tile tile{};
  Range depth{};
  float alpha = 1;
  MatrixView out{};
  float beta = 0;
  MatrixView addend{};      // read only if beta is not 0. It may be `out`
  Values bias{};            // optional
  bool lower_only = false;  // elements above the whole result's diagonal may get any value

  // The part of `range` that can add to these rows and columns, given the factors' zeros. It may be empty.
  Range nonzero_depth(Range range, Range rows, Range cols) const {
    int64_t first = range.first;
    int64_t end = range.end();
    if (a.triangle == Triangle::upper) first = std::max(first, rows.first);
    if (a.triangle == Triangle::lower) end = std::min(end, rows.end());
    if (b.triangle == Triangle::upper) end = std::min(end, cols.end());
    if (b.triangle == Triangle::lower) first = std::max(first, cols.first);
    return {std::min(first, range.end()), std::max<int64_t>(0, end - first)};
  }
};

// With our own kernel (packed.cpp). An element's bits do not depend on the tile that it is in.
int64_t packed_scratch_floats(int64_t rows);
// Whether it can use the processor's bf16 instructions (AVX-512 BF16). They take subnormal numbers as zero.
bool multiplies_pairs();
void multiply_packed(const MatmulTile& matmul, float* scratch);
// Packs b on all threads. `to` has room for b.words(depth) x cols floats, with cols rounded up to kKernelCols.
void pack_factor(PackedFactor to, const Factor& b, int64_t depth);

// With oneDNN or CBLAS (blas.cpp).
bool library_can_address(MatrixView matrix, int64_t cols);
int64_t library_scratch_floats(int64_t rows, int64_t cols);
void multiply_with_library(GemmLibrary library, const MatmulTile& matmul, float* scratch);

// With oneDNN's matmul primitive, which reads bf16 directly (onednn.cpp): sums = a[rows, depth] b[depth, cols], without
// the other terms. Returns false if oneDNN does not support this matmul on this processor.
[[nodiscard]] bool multiply_with_primitive(const MatmulTile& matmul, MatrixView sums);
// Whether the primitive passes a self-test with the processor's bf16 instructions. Do not call it inside a task.
bool has_bf16_matmul();

}  // namespace lathe::cpu
