// The vector forms of the activations in element_math.h.
#include "runtime/cpu/activation.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/matmul/lookahead.h"
#include "runtime/cpu/tasks.h"
#include "runtime/element_math.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/activation.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

// A function at one point. What a caller does not use is not computed.
struct Point {
  Floats value;
  Floats slope;
};

HWY_INLINE Point gelu(Floats x) {
  const Floats s = logistic(x * hn::MulAdd(splat(Gelu::kCubic) * x, x, splat(Gelu::kLinear)));
  const Floats inner_slope = hn::MulAdd(splat(3 * Gelu::kCubic) * x, x, splat(Gelu::kLinear));
  return {x * s, hn::MulAdd(x * s * (splat(1) - s), inner_slope, s)};
}

// The normal distribution's tail is from Abramowitz and Stegun, 26.2.17, and within 1e-7.
HWY_INLINE Point exact_gelu(Floats x) {
  const Floats density = splat(ExactGelu::kDensityAtZero) * power_of_two(x * x * splat(-0.5f * kLog2E));
  const Floats t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.2316419f), splat(1));
  Floats series = splat(1.330274429f);
  for (const float term : {-1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f}) {
    series = hn::MulAdd(series, t, splat(term));
  }
  const Floats tail = density * series * t;
  const Floats gate = hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
  return {x * gate, hn::MulAdd(x, density, gate)};
}

HWY_INLINE Point relu2(Floats x) {
  const Floats positive = hn::IfThenZeroElse(x < splat(0), x);
  return {positive * positive, positive + positive};
}

template <Point (*Function)(Floats)>
HWY_INLINE void apply(Values y, Values x, int64_t width) {
  for_lanes(width, [&](Lanes at) LATHE_LANES { at.write(y, Function(at.read(x)).value); });
}

template <Point (*Function)(Floats)>
HWY_INLINE void differentiate(Values dx, Values dy, Values x, int64_t width) {
  for_lanes(width, [&](Lanes at) LATHE_LANES { at.write(dx, at.read(dy) * Function(at.read(x)).slope); });
}

void activate_row(Values y, Values x, int64_t up_offset, int64_t width, Activation activation) {
  if (activation == Activation::gelu) return apply<gelu>(y, x, width);
  if (activation == Activation::gelu_exact) return apply<exact_gelu>(y, x, width);
  if (activation == Activation::relu2) return apply<relu2>(y, x, width);
  const Values up = x + up_offset;
  if (activation == Activation::geglu) {
    return for_lanes(width, [&](Lanes at) LATHE_LANES { at.write(y, gelu(at.read(x)).value * at.read(up)); });
  }
  for_lanes(width, [&](Lanes at) LATHE_LANES {
    const Floats gate = at.read(x);
    at.write(y, gate * logistic(gate) * at.read(up));
  });
}

void differentiate_row(Values dx, Values dy, Values x, int64_t up_offset, int64_t width, Activation activation) {
  if (activation == Activation::gelu) return differentiate<gelu>(dx, dy, x, width);
  if (activation == Activation::gelu_exact) return differentiate<exact_gelu>(dx, dy, x, width);
  if (activation == Activation::relu2) return differentiate<relu2>(dx, dy, x, width);
  const Values up = x + up_offset;
  const Values dup = dx + up_offset;
  if (activation == Activation::geglu) {
    return for_lanes(width, [&](Lanes at) LATHE_LANES {
      const Point gate = gelu(at.read(x));
      at.write(dx, at.read(dy) * at.read(up) * gate.slope);
      at.write(dup, at.read(dy) * gate.value);
    });
  }
  const Floats one = splat(1);
  for_lanes(width, [&](Lanes at) LATHE_LANES {
    const Floats gate = at.read(x);
    const Floats s = logistic(gate);
    const Floats gradient = at.read(dy) * s;
    at.write(dx, gradient * at.read(up) * hn::MulAdd(gate, one - s, one));
    at.write(dup, gradient * gate);
  });
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(activate_row);
HWY_EXPORT(differentiate_row);

void activate_tile(MatrixView y, const ActivationInput& input, int64_t rows, int64_t cols) {
  const auto& [x, up_offset, activation] = input;
  for (int64_t r = 0; r < rows; ++r) {
    HWY_DYNAMIC_DISPATCH(activate_row)(y.row(r), x.row(r), up_offset, cols, activation);
  }
}

void differentiate_tile(MatrixView dx, MatrixView dy, const ActivationInput& input, int64_t rows, int64_t cols) {
  const auto& [x, up_offset, activation] = input;
  constexpr int64_t kRowsAhead = 4;  // x was saved long ago, and a tile's rows are too short for the hardware to follow
  Lookahead gates(x.from(kRowsAhead, 0), rows - kRowsAhead, cols, rows);
  Lookahead ups(x.from(kRowsAhead, up_offset), is_gated(activation) ? rows - kRowsAhead : 0, cols, rows);
  for (int64_t r = 0; r < rows; ++r) {
    gates.take_turn();
    ups.take_turn();
    HWY_DYNAMIC_DISPATCH(differentiate_row)(dx.row(r), dy.row(r), x.row(r), up_offset, cols, activation);
  }
}

void CpuDevice::activation_forward(const Tensor& y, const Tensor& x, Activation activation) {
  const int64_t width = y.size(-1);
  const MatrixView output{Values(y), width};
  const MatrixView input{Values(x), x.size(-1)};
  parallel_rows(y.numel() / width, width,
                [&](int64_t r) { activate_tile(output.from(r, 0), {input.from(r, 0), width, activation}, 1, width); });
}

void CpuDevice::activation_backward(const Tensor& dx, const Tensor& dy, const Tensor& x, Activation activation) {
  const int64_t width = dy.size(-1);
  const MatrixView dinput{Values(dx), x.size(-1)};
  const MatrixView doutput{Values(dy), width};
  const MatrixView input{Values(x), x.size(-1)};
  parallel_rows(dy.numel() / width, width, [&](int64_t r) {
    differentiate_tile(dinput.from(r, 0), doutput.from(r, 0), {input.from(r, 0), width, activation}, 1, width);
  });
}

}  // namespace lathe::cpu
#endif
