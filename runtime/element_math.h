// Scalar maths shared by the reference loops and the CUDA kernels.
#pragma once

#include <cmath>

#include "runtime/kernels.h"
#include "runtime/portable.h"

namespace lathe {

LATHE_HOST_DEVICE inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// max that keeps a NaN, where fmaxf would drop it.
LATHE_HOST_DEVICE inline float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }

// silu(x) = x sigmoid(x)
struct Silu {
  LATHE_HOST_DEVICE static float value(float x) { return x * sigmoid(x); }
  LATHE_HOST_DEVICE static float derivative(float x) {
    const float s = sigmoid(x);
    return s * (1 + x * (1 - s));
  }
};

// gelu(x) = x/2 (1 + tanh z) = x sigmoid(2z), with z = sqrt(2/pi) (x + 0.044715 x^3)
struct Gelu {
  static constexpr float kLinear = 1.5957691216f;  // 2 sqrt(2/pi)
  static constexpr float kCubic = kLinear * 0.044715f;

  LATHE_HOST_DEVICE static float value(float x) { return x * sigmoid(x * (kLinear + kCubic * x * x)); }
  LATHE_HOST_DEVICE static float derivative(float x) {
    const float s = sigmoid(x * (kLinear + kCubic * x * x));
    return s + x * s * (1 - s) * (kLinear + 3 * kCubic * x * x);
  }
};

// x Phi(x), with Phi the normal distribution function, of which Gelu's gate is an approximation.
struct ExactGelu {
  static constexpr float kDensityAtZero = 0.3989422804f;  // 1 / sqrt(2 pi)

  LATHE_HOST_DEVICE static float gate(float x) { return 0.5f * erfcf(-0.7071067812f * x); }
  LATHE_HOST_DEVICE static float value(float x) { return x * gate(x); }
  LATHE_HOST_DEVICE static float derivative(float x) { return gate(x) + x * kDensityAtZero * expf(-0.5f * x * x); }
};

// max(x, 0)^2
struct Relu2 {
  LATHE_HOST_DEVICE static float value(float x) { return x < 0 ? 0 : x * x; }
  LATHE_HOST_DEVICE static float derivative(float x) { return x < 0 ? 0 : 2 * x; }
};

// Calls use(f), with f the activation's function, or that of its gate.
template <class Use>
void with_function_of(Activation activation, const Use& use) {
  if (activation == Activation::swiglu) return use(Silu{});
  if (activation == Activation::gelu_exact) return use(ExactGelu{});
  if (activation == Activation::relu2) return use(Relu2{});
  use(Gelu{});
}

// A logit under a LogitCap.
struct Capped {
  LogitCap cap;

  LATHE_HOST_DEVICE float value(float z) const {
    if (cap.limit == 0) return z;
    const float x = z / cap.limit;
    return cap.limit * (cap.kind == LogitCap::Kind::tanh ? tanhf(x) : x / sqrtf(1 + x * x));
  }
  LATHE_HOST_DEVICE float derivative(float z) const { return slope_at(value(z)); }
  // The derivative where the value is u.
  LATHE_HOST_DEVICE float slope_at(float u) const {
    if (cap.limit == 0) return 1;
    const float room = fabsf(1 - (u / cap.limit) * (u / cap.limit));
    return cap.kind == LogitCap::Kind::tanh ? room : room * sqrtf(room);
  }
};

// A reduction is: start from identity(), then fold in term(x) of each element with combine().
struct Reducer {
  Reduction kind;

  LATHE_HOST_DEVICE bool is_max() const { return kind == Reduction::max || kind == Reduction::max_abs; }
  LATHE_HOST_DEVICE float identity() const { return is_max() ? -INFINITY : 0.0f; }
  LATHE_HOST_DEVICE float term(float x) const {
    if (kind == Reduction::sum_squares) return x * x;
    return kind == Reduction::sum_abs || kind == Reduction::max_abs ? fabsf(x) : x;
  }
  LATHE_HOST_DEVICE float combine(float a, float b) const { return is_max() ? max_or_nan(a, b) : a + b; }
};

}  // namespace lathe
