// Sums each token's expert outputs by the router's weights, and computes the gradient of that sum.
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/tasks.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/mix.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

void mix_token(Values y, MatrixView rows, const int32_t* places, const float* weights, int64_t top_k) {
  for_lanes(rows.pitch, [&](Lanes at) LATHE_LANES {
    Floats sum = splat(0);
    for (int64_t j = 0; j < top_k; ++j) {
      sum = hn::MulAdd(splat(weights != nullptr ? weights[j] : 1), at.read(rows.row(places[j])), sum);
    }
    at.write(y, sum);
  });
}

// Returns the weight's gradient.
float unmix_row(Values drow, Values dy, Values row, float weight, int64_t width) {
  Floats dot = splat(0);
  for_lanes(width, [&](Lanes at) LATHE_LANES {
    const Floats gradient = at.read(dy);
    dot = hn::MulAdd(gradient, at.read(row), dot);
    at.write(drow, gradient * splat(weight));
  });
  return sum_of(dot);
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(mix_token);
HWY_EXPORT(unmix_row);

void CpuDevice::mix_forward(const Tensor& y, const RowMix& mix) {
  const int64_t width = y.size(1);
  const int64_t top_k = mix.places.size(1);
  const MatrixView tokens{Values(y), width};
  const MatrixView rows{Values(mix.rows), width};
  parallel_rows(y.size(0), top_k * width, [&](int64_t i) {
    const float* weights = mix.weights ? mix.weights.data<float>() + i * top_k : nullptr;
    HWY_DYNAMIC_DISPATCH(mix_token)(tokens.row(i), rows, mix.places.data<int32_t>() + i * top_k, weights, top_k);
  });
}

void CpuDevice::mix_backward(const Tensor& drows, const Tensor& dweights, const Tensor& dy, const RowMix& mix) {
  const int64_t width = dy.size(1);
  const int64_t top_k = mix.places.size(1);
  const MatrixView row_gradients{Values(drows), width};
  const MatrixView token_gradients{Values(dy), width};
  const MatrixView rows{Values(mix.rows), width};
  parallel_rows(mix.places.numel(), width, [&](int64_t choice) {
    const int64_t place = mix.places.data<int32_t>()[choice];
    dweights.data<float>()[choice] =
        HWY_DYNAMIC_DISPATCH(unmix_row)(row_gradients.row(place), token_gradients.row(choice / top_k), rows.row(place),
                                        mix.weights.data<float>()[choice], width);
  });
}

}  // namespace lathe::cpu
#endif
