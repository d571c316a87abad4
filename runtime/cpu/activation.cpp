// GELU and SwiGLU: the vector forms of Gelu and Silu in element_math.h.
#include "runtime/cpu/activation.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/tasks.h"
#include "runtime/element_math.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/activation.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

HWY_INLINE Floats logistic(Floats x) {
  const Floats exponent = x * splat(-kLog2E);
  const Floats limit = splat(128);  // 2^128 is infinite. A select, because Min may drop a NaN
  return splat(1) / (splat(1) + power_of_two(hn::IfThenElse(exponent > limit, limit, exponent)));
}

HWY_INLINE Floats gelu_gate(Floats x) {
  return logistic(x * hn::MulAdd(splat(Gelu::kCubic) * x, x, splat(Gelu::kLinear)));
}

void activate_row(Values y, Values x, int64_t up_offset, int64_t width, Activation activation) {
  if (activation == Activation::gelu) {
    return for_lanes(width, [&](Lanes at) LATHE_LANES {
      const Floats value = at.read(x);
      at.write(y, value * gelu_gate(value));
    });
  }
  const Values up = x + up_offset;
  for_lanes(width, [&](Lanes at) LATHE_LANES {
    const Floats gate = at.read(x);
    at.write(y, gate * logistic(gate) * at.read(up));
  });
}

void differentiate_row(Values dx, Values dy, Values x, int64_t up_offset, int64_t width, Activation activation) {
  const Floats one = splat(1);
  if (activation == Activation::gelu) {
    return for_lanes(width, [&](Lanes at) LATHE_LANES {
      const Floats value = at.read(x);
      const Floats s = gelu_gate(value);
      const Floats slope = hn::MulAdd(splat(3 * Gelu::kCubic) * value, value, splat(Gelu::kLinear));
      at.write(dx, at.read(dy) * hn::MulAdd(value * s * (one - s), slope, s));
    });
  }
  const Values up = x + up_offset;
  const Values dup = dx + up_offset;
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
  for (int64_t r = 0; r < rows; ++r) {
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
