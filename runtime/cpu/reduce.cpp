// Reductions. A long axis is cut into chunks of a fixed length, whose results are reduced in turn.
#include <algorithm>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/matmul/tiling.h"
#include "runtime/cpu/tasks.h"
#include "runtime/element_math.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/reduce.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

// The vector form of Reducer's combine(total, term(x)).
HWY_INLINE Floats fold(Reduction kind, Floats total, Floats x) {
  if (kind == Reduction::sum_squares) return hn::MulAdd(x, x, total);
  if (kind == Reduction::sum_abs || kind == Reduction::max_abs) x = hn::Abs(x);
  if (!Reducer{kind}.is_max()) return total + x;
  return hn::IfThenElse(hn::Or(total > x, hn::IsNaN(total)), total, x);
}

float reduce_row(Values x, int64_t length, Reduction kind) {
  constexpr int64_t kChains = 4;  // independent totals hide the latency of an addition
  constexpr int64_t kStride = kChains * kLanes;
  const Reducer reducer{kind};
  float result = reducer.identity();
  int64_t i = 0;
  if (length >= kStride) {
    Floats totals[kChains];
    for (Floats& total : totals) total = splat(result);
    for (; i + kStride <= length; i += kStride) {
#pragma GCC unroll 4
      for (int64_t chain = 0; chain < kChains; ++chain) {
        totals[chain] = fold(kind, totals[chain], load(x, i + chain * kLanes));
      }
    }
    const Reduction merge = reducer.is_max() ? Reduction::max : Reduction::sum;
    float lanes[kLanes];
    store(lanes, 0, fold(merge, fold(merge, totals[0], totals[1]), fold(merge, totals[2], totals[3])));
    for (const float lane : lanes) result = reducer.combine(result, lane);
  }
  for (; i < length; ++i) result = reducer.combine(result, reducer.term(x.get(i)));
  return result;
}

// out[c] = the reduction of x[:, c].
void reduce_columns(float* out, MatrixView x, int64_t rows, int64_t cols, Reduction kind) {
  std::fill_n(out, cols, Reducer{kind}.identity());
  for (int64_t r = 0; r < rows; ++r) {
    const Values row = x.row(r);
    for_lanes(cols, [&](Lanes at) LATHE_LANES { at.write(out, fold(kind, at.read(out), at.read(row))); });
  }
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(reduce_row);
HWY_EXPORT(reduce_columns);

namespace {

constexpr int64_t kChunkLength = 16384;  // of a single row
constexpr int64_t kChunkRows = 128;
constexpr int64_t kChunkCols = 512;

// out[o, chunk, i] = (or +=) the reduction of x[o, chunks[chunk], i].
void reduce_chunks(float* out, const Tensor& x, Cut chunks, Reduction kind, bool accumulate) {
  const int64_t inner = x.size(2);
  const Cut columns{inner, kChunkCols};
  const int64_t tiles = x.size(0) * chunks.count() * columns.count();
  const int64_t tile_elements = chunks[0].size * columns[0].size;
  parallel_rows(tiles, tile_elements, [&](int64_t tile) {
    const int64_t out_row = tile / columns.count();
    const Range rows = chunks[out_row % chunks.count()];
    const Range cols = columns[tile % columns.count()];
    const MatrixView source =
        MatrixView{Values(x), inner}.from(out_row / chunks.count() * chunks.length + rows.first, cols.first);
    float results[kChunkCols];
    if (inner == 1) {
      results[0] = HWY_DYNAMIC_DISPATCH(reduce_row)(source.first, rows.size, kind);
    } else {
      HWY_DYNAMIC_DISPATCH(reduce_columns)(results, source, rows.size, cols.size, kind);
    }
    float* const target = out + out_row * inner + cols.first;
    for (int64_t c = 0; c < cols.size; ++c) target[c] = accumulate ? target[c] + results[c] : results[c];
  });
}

}  // namespace

void CpuDevice::reduce(const Tensor& out, const Tensor& x, Reduction reduction, bool accumulate) {
  const int64_t chunk_length = x.size(2) == 1 ? kChunkLength : kChunkRows;
  Tensor remaining = x;
  while (remaining.size(1) > chunk_length) {
    const Cut chunks{remaining.size(1), chunk_length};
    const Tensor results = Tensor::empty(*this, x.shape().with(1, chunks.count()));
    reduce_chunks(results.data<float>(), remaining, chunks, reduction, false);
    remaining = results;
    reduction = Reducer{reduction}.is_max() ? Reduction::max : Reduction::sum;
  }
  reduce_chunks(out.data<float>(), remaining, {remaining.size(1), chunk_length}, reduction, accumulate);
}

}  // namespace lathe::cpu
#endif
