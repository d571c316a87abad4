// A tile of a matrix product by oneDNN or CBLAS.
#include <algorithm>
#include <limits>
#include <utility>

#include "runtime/cpu/matmul/tile.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/tiles.h"

namespace lathe::cpu {
namespace {

// The depth of one library call: its pieces of a and b stay in the L2 cache.
constexpr int64_t kPanelDepth = 256;
// A tile on the diagonal of a symmetric result is computed as a staircase with steps this wide.
constexpr int64_t kStairWidth = 32;
// Rows a multiple of this many floats apart fall into a few cache sets, and evict each other: walking down them
// halves the speed.
constexpr int64_t kAliasingPitch = 256;
constexpr int64_t kUsesWorthACopy = 96;

// The part of a factor that one library call reads.
struct Panel {
  Range rows;
  Range cols;
  bool depth_is_rows;
  int64_t uses;  // the multiply-adds that each element takes part in
};

// The panel where it lies, or an fp32 copy in `buffer` where that is needed or faster.
GemmInput prepare(const Factor& x, Panel panel, float* buffer) {
  auto [rows, cols, depth_is_rows, uses] = panel;
  const Block stored = x.from(rows.first, cols.first);
  if (x.transposed) std::swap(rows, cols);
  if (library_can_address(stored, cols.size)) {
    const bool thrashes = depth_is_rows != x.transposed && stored.pitch % kAliasingPitch == 0;
    if (uses < kUsesWorthACopy || !(x.transposed || thrashes)) return {stored.first.fp32(), stored.pitch, x.transposed};
    if (x.transposed) {  // the library is fastest on plain rows
      transpose_block({buffer, spread_pitch(rows.size)}, stored, rows.size, cols.size);
      return {buffer, spread_pitch(rows.size), false};
    }
  }
  copy_block({buffer, spread_pitch(cols.size)}, stored, rows.size, cols.size);
  return {buffer, spread_pitch(cols.size), x.transposed};
}

// Room for a copy of a panel with this other side, or of its transpose.
int64_t panel_floats(int64_t side) {
  return std::max(side * spread_pitch(kPanelDepth), kPanelDepth * spread_pitch(side));
}

// out = alpha a b + beta out
bool multiply_panels(GemmLibrary library, const TileProduct& product, Range depth, float beta, float* scratch) {
  const auto& [rows, cols] = product.tile;
  const Cut panels = even_cut(depth.size, kPanelDepth, kCacheLineFloats);
  const Cut stairs{cols.size, product.lower_only && rows.first == cols.first ? kStairWidth : cols.size};
  for (int64_t p = 0; p < panels.count(); ++p) {
    const Range inner{depth.first + panels[p].first, panels[p].size};
    const GemmInput a = prepare(product.a, {rows, inner, false, cols.size}, scratch);
    const GemmInput b = prepare(product.b, {inner, cols, true, rows.size}, scratch + panel_floats(rows.size));
    for (int64_t s = 0; s < stairs.count(); ++s) {
      const auto [corner, width] = stairs[s];
      const Gemm gemm{.m = rows.size - corner,
                      .n = width,
                      .k = inner.size,
                      .alpha = product.alpha,
                      .a = {a.data + corner * (a.transposed ? 1 : a.pitch), a.pitch, a.transposed},
                      .b = {b.data + corner * (b.transposed ? b.pitch : 1), b.pitch, b.transposed},
                      .beta = p == 0 ? beta : 1,
                      .c = product.out.from(corner, corner).first.fp32(),
                      .c_pitch = product.out.pitch};
      if (!run_gemm(library, gemm)) return false;
    }
  }
  return true;
}

}  // namespace

bool library_can_address(Block block, int64_t cols) {
  return block.first.is_fp32() && block.pitch >= cols && block.pitch <= std::numeric_limits<int32_t>::max();
}

int64_t library_product_floats(int64_t rows, int64_t cols) {
  return std::max(panel_floats(rows) + panel_floats(cols), rows * spread_pitch(cols));
}

LibraryOutcome multiply_with_library(GemmLibrary library, const TileProduct& product, float* scratch) {
  const auto& [rows, cols] = product.tile;
  BlockSum terms{.beta = product.beta, .addend = product.beta != 0 ? product.addend : Block{}, .bias = product.bias};
  // A side of 1 has nothing to gain, and oneDNN's special cases for it have had faults.
  const bool tries_primitive =
      library == GemmLibrary::onednn_primitive && std::min({rows.size, cols.size, product.depth.size}) > 1;
  if (const Block sums{scratch, spread_pitch(cols.size)}; tries_primitive && multiply_with_primitive(product, sums)) {
    terms.parts = sums;
    terms.alpha = product.alpha;
    sum_blocks(product.out, terms, rows.size, cols.size);
    return LibraryOutcome::done;
  }

  Range depth = product.nonzero_depth(product.depth, rows, cols);
  if (depth.size == 0) depth = {product.depth.first, 1};  // a product of zeros, which still applies beta
  const bool in_place = terms.addend.first.fp32() == product.out.first.fp32();
  if (!multiply_panels(library, product, depth, in_place ? product.beta : 0, scratch))
    return LibraryOutcome::out_of_memory;
  if (in_place) terms.addend = {};
  terms.parts = product.out;
  if (terms.addend.first || terms.bias) sum_blocks(product.out, terms, rows.size, cols.size);
  return tries_primitive ? LibraryOutcome::widened : LibraryOutcome::done;
}

}  // namespace lathe::cpu
