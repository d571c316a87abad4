// LayerNorm and RMSNorm, fused with the residual add. A row comes from memory once; later passes find it in cache.
#include <algorithm>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/matmul/tiling.h"
#include "runtime/cpu/tasks.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/norm.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

// Normalizes the row that starts `offset` elements into each of the row tensors.
void normalize_row(const NormForward& args, int64_t offset, int64_t width, float* stats) {
  Values s = Values(args.x) + offset;
  if (args.residual) {
    const Values residual = Values(args.residual) + offset;
    const Values sum = Values(args.sum) + offset;
    for_lanes(width, [&](Lanes at) LATHE_LANES { at.write(sum, at.read(s) + at.read(residual)); });
    s = sum;
  }

  const auto count = static_cast<float>(width);
  Floats total = splat(0);
  if (args.kind == NormKind::layer) for_lanes(width, [&](Lanes at) LATHE_LANES { total += at.read(s); });
  const Floats mean = splat(stats[0] = sum_of(total) / count);
  Floats squares = splat(0);
  for_lanes(width, [&](Lanes at) LATHE_LANES {
    const Floats centred = at.padded(at.read(s) - mean, 0);
    squares = hn::MulAdd(centred, centred, squares);
  });
  const Floats rstd = splat(stats[1] = 1 / std::sqrt(sum_of(squares) / count + args.eps));

  const Values y = Values(args.y) + offset;
  const Values weight(args.weight);
  const Floats gain_offset = splat(args.offset);
  const Values bias(args.bias);
  for_lanes(width, [&](Lanes at) LATHE_LANES {
    const Floats scaled = (at.read(s) - mean) * rstd * (at.read(weight) + gain_offset);
    at.write(y, bias ? scaled + at.read(bias) : scaled);
  });
}

// With n = (s - mean) rstd and g = dy gain: dx = rstd (g - mean(g) - n mean(g n)); RMSNorm has no mean(g).
// Adds the row's share to dweight and dbias, which may be null.
void differentiate_norm_row(const NormBackward& args, int64_t offset, int64_t width, const float* stats, float* dweight,
                            float* dbias) {
  const Values s = Values(args.x) + offset;
  const Values dy = Values(args.dy) + offset;
  const Values weight(args.weight);
  const Floats gain_offset = splat(args.offset);
  const Floats mean = splat(stats[0]);
  const Floats rstd = splat(stats[1]);

  Floats sum_g = splat(0);
  Floats sum_gn = splat(0);
  for_lanes(width, [&](Lanes at) LATHE_LANES {
    const Floats n = (at.read(s) - mean) * rstd;
    const Floats gradient = at.read(dy);
    const Floats g = gradient * (at.read(weight) + gain_offset);
    sum_g += g;
    sum_gn = hn::MulAdd(g, n, sum_gn);
    if (dweight != nullptr) at.write(dweight, hn::MulAdd(gradient, n, at.read(dweight)));
    if (dbias != nullptr) at.write(dbias, gradient + at.read(dbias));
  });

  const auto count = static_cast<float>(width);
  const Floats mean_g = splat(args.kind == NormKind::layer ? sum_of(sum_g) / count : 0);
  const Floats mean_gn = splat(sum_of(sum_gn) / count);
  const Values dx = Values(args.dx) + offset;
  const Values dsum = Values(args.dsum) + offset;
  for_lanes(width, [&](Lanes at) LATHE_LANES {
    const Floats n = (at.read(s) - mean) * rstd;
    const Floats through = rstd * hn::NegMulAdd(n, mean_gn, at.read(dy) * (at.read(weight) + gain_offset) - mean_g);
    at.write(dx, dsum ? through + at.read(dsum) : through);
  });
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(normalize_row);
HWY_EXPORT(differentiate_norm_row);

namespace {

// Where the rows of a [R0, R1, C] view lie.
class RowLayout {
 public:
  explicit RowLayout(const Tensor& x)
      : count(x.size(0) * x.size(1)),
        width(x.size(2)),
        inner_(x.size(1)),
        outer_stride_(x.stride(0)),
        inner_stride_(x.stride(1)) {}

  int64_t offset(int64_t row) const { return row / inner_ * outer_stride_ + row % inner_ * inner_stride_; }

  const int64_t count;
  const int64_t width;

 private:
  int64_t inner_;
  int64_t outer_stride_;
  int64_t inner_stride_;
};

// A parameter's gradient, summed first within each chunk of rows and then over the chunks.
class ChunkedGradient {
 public:
  ChunkedGradient(const GradientTarget& target, int64_t chunks, int64_t width) : target_(target), width_(width) {
    if (target.tensor) sums_ = Tensor::empty(target.tensor.device(), {1, chunks, width});
  }

  // The chunk's sum, zeroed; null if the gradient is not wanted.
  float* start_chunk(int64_t chunk) const {
    if (!sums_) return nullptr;
    float* const sum = sums_.data<float>() + chunk * width_;
    std::fill_n(sum, width_, 0.0f);
    return sum;
  }

  void finish() const {
    if (sums_) sums_.device().reduce(target_.tensor, sums_, Reduction::sum, target_.accumulate);
  }

 private:
  const GradientTarget& target_;
  int64_t width_;
  Tensor sums_;
};

}  // namespace

void CpuDevice::norm_forward(const NormForward& args) {
  const RowLayout rows(args.x);
  parallel_rows(rows.count, rows.width, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(normalize_row)(args, rows.offset(row), rows.width, args.stats.data<float>() + 2 * row);
  });
}

void CpuDevice::norm_backward(const NormBackward& args) {
  constexpr int64_t kLeastChunkRows = 32;  // keeps the chunks' sums small next to the rows
  constexpr int64_t kLeastChunkElements = 4096;
  const RowLayout rows(args.x);
  const Cut chunks{rows.count, std::max(kLeastChunkRows, kLeastChunkElements / rows.width)};
  const ChunkedGradient dweight(args.dweight, chunks.count(), rows.width);
  const ChunkedGradient dbias(args.dbias, chunks.count(), rows.width);
  parallel_for(chunks.count(), [&](int64_t chunk, int /*thread*/) {
    float* const weight_sum = dweight.start_chunk(chunk);
    float* const bias_sum = dbias.start_chunk(chunk);
    const auto [first, count] = chunks[chunk];
    for (int64_t row = first; row < first + count; ++row) {
      const float* const stats = args.stats.data<float>() + 2 * row;
      HWY_DYNAMIC_DISPATCH(differentiate_norm_row)(args, rows.offset(row), rows.width, stats, weight_sum, bias_sum);
    }
  });
  dweight.finish();
  dbias.finish();
}

}  // namespace lathe::cpu
#endif
