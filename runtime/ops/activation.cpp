#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"

namespace lathe {

Tensor activate(const Tensor& x, Activation activation) {
  const Span span("activate");
  const Tensor input = activations("activate", x);
  const bool gated = is_gated(activation);
  LATHE_REQUIRE(!gated || x.size(-1) % 2 == 0, "activate: expected [..., 2F] for a gate and its `up`, got {}",
                describe(x));
  Tensor y = Tensor::empty(x.device(), x.shape().with(-1, gated ? x.size(-1) / 2 : x.size(-1)), x.dtype());
  count_work(0, {&y, &input});
  x.device().activation_forward(y.rows(), input.rows(), activation);

  record({&x}, {}, {&y}, [input, activation](Backward& pass) {
    Tensor dx = is_reusable(input) ? input : empty_like(input);
    const Tensor dy = pass.take();
    count_work(0, {&dx, &dy, &input});
    dx.device().activation_backward(dx.rows(), dy.rows(), input.rows(), activation);
    pass.give(0, std::move(dx));
  });
  return y;
}

}  // namespace lathe
