// Ops that turn scores into probabilities.
#include <cmath>

#include "runtime/element_math.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/experts.h"
#include "runtime/ops/general.h"
#include "runtime/ops/layers.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

constexpr float kLeastSum = 1e-20f;

struct Sigmoid {
  LATHE_HOST_DEVICE static float value(float x) { return sigmoid(x); }
  LATHE_HOST_DEVICE static float derivative(float x) { return sigmoid(x) * sigmoid(-x); }
};

struct ShiftedExp {
  LATHE_HOST_DEVICE void operator()(float& out, float x, float shift) const { out = expf(x - shift); }
};

struct AddLog {
  LATHE_HOST_DEVICE void operator()(float& out, float x) const { out += logf(x); }
};

struct Divide {
  LATHE_HOST_DEVICE void operator()(float& out, float x, float sum) const { out = x / (sum + kLeastSum); }
};

struct SoftmaxGradient {
  LATHE_HOST_DEVICE void operator()(float& dx, float y, float dy, float dot) const { dx = y * (dy - dot); }
};

struct NormalizedGradient {
  LATHE_HOST_DEVICE void operator()(float& dx, float dy, float dot, float sum) const {
    dx = (dy - dot) / (sum + kLeastSum);
  }
};

// In fp32, like all that follows.
Tensor shifted_exp(const Tensor& x, const Tensor& shift) {
  Tensor exps = Tensor::empty(x.device(), x.shape());
  for_each(ShiftedExp{}, exps, x, shift);
  return exps;
}

// sum(a b) over the last dimension, by way of `products`.
Tensor dots(const Tensor& products, const Tensor& a, const Tensor& b) {
  multiply_into(products, a, b);
  return reduced(products, Reduction::sum, -1);
}

}  // namespace

Tensor sigmoid(const Tensor& x) { return elementwise(Sigmoid{}, x); }

// y = exp(x - max x) / sum(exp(x - max x))        dx = y (dy - sum(dy y))
Tensor softmax(const Tensor& x) {
  const Span span("softmax");
  const Tensor exps = shifted_exp(x, reduced(x, Reduction::max, -1));
  Tensor y = empty_like(x);
  for_each(Divide{}, y, exps, reduced(exps, Reduction::sum, -1));

  record({&x}, {}, {&y}, [y](Backward& pass) {
    const Tensor dy = pass.take();
    const Tensor dx = Tensor::empty(y.device(), y.shape());
    for_each(SoftmaxGradient{}, dx, y, dy, dots(dx, dy, y));
    pass.give(0, dx);
  });
  return y;
}

// y = x / sum(x)        dx = (dy - sum(dy y)) / sum(x)
Tensor normalize_sum(const Tensor& x) {
  const Span span("normalize_sum");
  const Tensor sums = reduced(x, Reduction::sum, -1);
  Tensor y = empty_like(x);
  for_each(Divide{}, y, x, sums);

  record({&x}, {}, {&y}, [y, sums](Backward& pass) {
    const Tensor dy = pass.take();
    const Tensor dx = Tensor::empty(y.device(), y.shape());
    for_each(NormalizedGradient{}, dx, dy, dots(dx, dy, y), sums);
    pass.give(0, dx);
  });
  return y;
}

Tensor unit_gates(const Tensor& scores) {
  const Span span("unit_gates");
  Tensor y = empty_like(scores);
  for_each(Divide{}, y, scores, scores);

  record({&scores}, {}, {&y}, [scores](Backward& pass) {
    const Tensor dx = empty_like(scores);
    for_each(Divide{}, dx, pass.take(), scores);
    pass.give(0, dx);
  });
  return y;
}

// y = max x + log sum(exp(x - max x))        dx = dy exp(x - y)
Tensor log_sum_exp(const Tensor& x) {
  const Span span("log_sum_exp");
  Tensor y = reduced(x, Reduction::max, -1);
  for_each(AddLog{}, y, reduced(shifted_exp(x, y), Reduction::sum, -1));

  record({&x}, {}, {&y}, [x, y](Backward& pass) {
    const Tensor dx = shifted_exp(x, y);
    multiply_into(dx, dx, pass.take());
    pass.give(0, dx);
  });
  return y;
}

Tensor cap_logits(const Tensor& logits, LogitCap cap) {
  return cap.limit > 0 ? elementwise(Capped{cap}, logits) : logits;
}

}  // namespace lathe
