// Computes one tile of a matmul with oneDNN or CBLAS.
#include <algorithm>
#include <atomic>
#include <limits>
#include <utility>

#include "runtime/base/log.h"
#include "runtime/cpu/matmul/tile.h"
#include "runtime/cpu/matrix_copy.h"
#include "runtime/cpu/scratch.h"
#include "runtime/host/blocked_signals.h"

namespace lathe::cpu {
namespace {

// The depth of one library call, chosen so that its panels of a and b stay in the L2 cache.
constexpr int64_t kPanelDepth = 256;
// A tile on the diagonal of a symmetric result is computed as a staircase with steps this wide.
constexpr int64_t kStairWidth = 32;
// Rows that lie a multiple of this many floats apart share a few cache sets and evict each other. That halves the speed
// of a walk down a column.
constexpr int64_t kAliasingPitch = 256;
constexpr int64_t kUsesWorthACopy = 96;

// The part of a factor that one library call reads.
struct Panel {
  Range rows;
  Range cols;
  bool depth_is_rows;
  int64_t uses;  // the multiply-adds that each element takes part in
};

// Returns the panel in place, or an fp32 copy of it in `buffer` if a copy is needed or faster.
GemmInput prepare(const Factor& x, Panel panel, float* buffer) {
  auto [rows, cols, depth_is_rows, uses] = panel;
  const MatrixView stored = x.from(rows.first, cols.first);
  if (x.transposed) std::swap(rows, cols);
  if (library_can_address(stored, cols.size)) {
    const bool thrashes = depth_is_rows != x.transposed && stored.pitch % kAliasingPitch == 0;
    if (uses < kUsesWorthACopy || !(x.transposed || thrashes)) return {stored.first.fp32(), stored.pitch, x.transposed};
    if (x.transposed) {  // the library is fastest on plain rows
      transpose_matrix({buffer, spread_pitch(rows.size)}, stored, rows.size, cols.size);
      return {buffer, spread_pitch(rows.size), false};
    }
  }
  copy_matrix({buffer, spread_pitch(cols.size)}, stored, rows.size, cols.size);
  return {buffer, spread_pitch(cols.size), x.transposed};
}

// The floats in a copy of a [side, kPanelDepth] panel, or of its transpose.
int64_t panel_floats(int64_t side) {
  return std::max(side * spread_pitch(kPanelDepth), kPanelDepth * spread_pitch(side));
}

// out = alpha a b + beta out
void multiply_panels(GemmLibrary library, const MatmulTile& matmul, Range depth, float beta, float* scratch) {
  const auto& [rows, cols] = matmul.tile;
  const Cut panels = even_cut(depth.size, kPanelDepth, kCacheLineFloats);
  const Cut stairs{cols.size, matmul.lower_only && rows.first == cols.first ? kStairWidth : cols.size};
  for (int64_t p = 0; p < panels.count(); ++p) {
    const Range inner{depth.first + panels[p].first, panels[p].size};
    const GemmInput a = prepare(matmul.a, {rows, inner, false, cols.size}, scratch);
    const GemmInput b = prepare(matmul.b, {inner, cols, true, rows.size}, scratch + panel_floats(rows.size));
    for (int64_t s = 0; s < stairs.count(); ++s) {
      const auto [corner, width] = stairs[s];
      const Gemm gemm{.m = rows.size - corner,
                      .n = width,
                      .k = inner.size,
                      .alpha = matmul.alpha,
                      .a = {a.data + corner * (a.transposed ? 1 : a.pitch), a.pitch, a.transposed},
                      .b = {b.data + corner * (b.transposed ? b.pitch : 1), b.pitch, b.transposed},
                      .beta = p == 0 ? beta : 1,
                      .c = matmul.out.from(corner, corner).first.fp32(),
                      .c_pitch = matmul.out.pitch};
      run_gemm(library, gemm);
    }
  }
}

}  // namespace

bool library_can_address(MatrixView matrix, int64_t cols) {
  return matrix.first.is_fp32() && matrix.pitch >= cols && matrix.pitch <= std::numeric_limits<int32_t>::max();
}

int64_t library_scratch_floats(int64_t rows, int64_t cols) {
  return std::max(panel_floats(rows) + panel_floats(cols), rows * spread_pitch(cols));
}

void multiply_with_library(GemmLibrary library, const MatmulTile& matmul, float* scratch) {
  // oneDNN's fp32 kernels point the stack at a buffer on the heap, so a signal handler would overwrite whatever lies
  // below it (uxlfoundation/oneDNN#4845).
  const BlockedSignals blocked;
  const auto& [rows, cols] = matmul.tile;
  MatrixSum terms{.beta = matmul.beta, .addend = matmul.beta != 0 ? matmul.addend : MatrixView{}, .bias = matmul.bias};
  // A matmul with a side of 1 gains nothing from the primitive, and oneDNN's special cases for it have had bugs.
  const bool tries_primitive =
      library == GemmLibrary::onednn_primitive && std::min({rows.size, cols.size, matmul.depth.size}) > 1;
  if (const MatrixView sums{scratch, spread_pitch(cols.size)};
      tries_primitive && multiply_with_primitive(matmul, sums)) {
    terms.parts = sums;
    terms.alpha = matmul.alpha;
    return sum_matrices(matmul.out, terms, rows.size, cols.size);
  }
  static std::atomic<bool> has_warned = false;
  if (tries_primitive && !has_warned.exchange(true))
    warn("oneDNN refused a bf16 matmul, so such matmuls are converted to fp32, which is slower");

  Range depth = matmul.nonzero_depth(matmul.depth, rows, cols);
  if (depth.size == 0) depth = {matmul.depth.first, 1};  // multiplies zeros, but still applies beta
  const bool in_place = terms.addend.first.fp32() == matmul.out.first.fp32();
  multiply_panels(library, matmul, depth, in_place ? matmul.beta : 0, scratch);
  if (in_place) terms.addend = {};
  terms.parts = matmul.out;
  if (terms.addend.first || terms.bias) sum_matrices(matmul.out, terms, rows.size, cols.size);
}

}  // namespace lathe::cpu
