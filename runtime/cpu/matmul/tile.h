// One thread's part of a matrix product, and the ways to compute it.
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
  Block stored{};
  bool transposed = false;
  Triangle triangle = Triangle::both;

  // The stored elements from the factor's [row, col] on.
  Block from(int64_t row, int64_t col) const { return transposed ? stored.from(col, row) : stored.from(row, col); }
};

// All of a factor b [depth, cols], in the order that our kernel reads it.
struct PackedFactor {
  float* data = nullptr;
  int64_t cols = 0;
};

// out = alpha a[rows, depth] b[depth, cols] + beta addend + bias. All but the factors are fp32, and start at the tile.
struct TileProduct {
  Factor a{};
  Factor b{};
  PackedFactor packed_b{};  // optional
  Tile tile{};
  Range depth{};
  float alpha = 1;
  Block out{};
  float beta = 0;
  Block addend{};           // read only if beta is not 0. It may be `out`
  Values bias{};            // optional
  bool lower_only = false;  // what lies above the whole product's diagonal may be left with any values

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

// With our own kernel (packed_product.cpp). An element's bits do not depend on the tile that it is in.
int64_t packed_product_floats(int64_t rows);
void multiply_packed(const TileProduct& product, float* scratch);
// On all threads. `to` has room for depth x cols, with cols rounded up to kColumnUnit.
void pack_factor(PackedFactor to, const Factor& b, int64_t depth);

// With a library's (library_product.cpp).
enum class LibraryOutcome : uint8_t { done, widened, out_of_memory };  // widened: the primitive refused
bool library_can_address(Block block, int64_t cols);
int64_t library_product_floats(int64_t rows, int64_t cols);
[[nodiscard]] LibraryOutcome multiply_with_library(GemmLibrary library, const TileProduct& product, float* scratch);

// oneDNN's matmul primitive, which takes bf16 as it is (onednn_matmul.cpp): sums = a[rows, depth] b[depth, cols], with
// none of the other terms. Returns false if it has no such product on this processor.
[[nodiscard]] bool multiply_with_primitive(const TileProduct& product, Block sums);
// Whether the processor multiplies bf16, and that primitive uses it and gets the right answer. Not for use in a task.
bool has_bf16_products();

}  // namespace lathe::cpu
