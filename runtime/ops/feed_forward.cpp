#include "runtime/ops/general.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/support.h"

namespace lathe {
namespace {

void check_feed_forward(const LinearParams& up, Activation activation, const LinearParams& down) {
  const Shape& shape = down.weight.shape();
  const int64_t width = up.weight.shape()[0];
  LATHE_REQUIRE(shape.dims() == 2 && shape[1] * (is_gated(activation) ? 2 : 1) == width,
                "feed_forward: a weight of {} cannot follow one of {}", to_string(shape), to_string(up.weight.shape()));
  LATHE_REQUIRE(!up.bias || up.bias.shape() == Shape{width}, "feed_forward: a bias of {} does not fit {} outputs",
                to_string(up.bias.shape()), width);
}

}  // namespace

// h = x Wup' + b        a = activation(h)        y = a Wdown' + b + residual
Tensor feed_forward(const Tensor& x, const LinearParams& up, Activation activation, const LinearParams& down,
                    const Tensor& residual) {
  if (up.weight.is_fp8() || down.weight.is_fp8()) {  // whose matmuls fuse nothing but the bias
    const Tensor y = linear(activate(linear(x, up.weight, up.bias), activation), down.weight, down.bias);
    return residual ? residual + y : y;
  }
  const Span span("feed_forward");
  const Tensor input = linear_input("feed_forward", x, up.weight);
  check_feed_forward(up, activation, down);
  Device& device = x.device();
  const int64_t tokens = input.rows().size(0);
  const Tensor h = Tensor::empty(device, {tokens, up.weight.shape()[0]}, x.dtype());
  const Tensor a = Tensor::empty(device, {tokens, down.weight.shape()[1]}, x.dtype());
  Tensor y = Tensor::empty(device, x.shape().with(-1, down.weight.shape()[0]), x.dtype());
  LATHE_REQUIRE(!residual || residual.shape() == y.shape(), "feed_forward: cannot add {} to {}", describe(y),
                describe(residual));

  const Tensor up_weight = up.weight.value();
  count_work(matmul_flops(input, h.size(1)), {&a, &h, &input, &up_weight});
  device.activated_linear({a, h, input.rows(), up_weight, up.bias.value(), activation});
  MatmulOptions plus{.bias = down.bias.value()};
  if (residual) plus = {.beta = 1, .addend = contiguous(residual).rows(), .bias = plus.bias};
  matmul_into(y.rows(), a, down.weight.value().transposed(), plus);

  record({&x, &residual}, {up.weight, up.bias, down.weight, down.bias}, {&y}, [=](Backward& pass) {
    const SummedGradient dy = pass.take_summed();
    differentiate_params(down, dy, a);
    const Tensor down_weight = down.weight.value();
    count_work(matmul_flops(dy.values, a.size(1)), {&h, &h, &dy.values, &down_weight});
    const SummedGradient dh = h.device().activated_linear_backward(
        {h, a, dy.values.rows(), down_weight, activation, static_cast<bool>(up.bias)});
    differentiate_params(up, dh, input);
    if (pass.wants(0)) pass.give(0, product(dh.values, up.weight.value()).reshaped(input.shape()));
    pass.give(1, dy.values);
  });
  return y;
}

}  // namespace lathe
