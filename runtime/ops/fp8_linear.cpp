#include <utility>

#include "runtime/fp8.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/support.h"

namespace lathe {

// The rounding has no gradient of its own. Each of the three matmuls rounds its factors afresh, from bf16.
Tensor fp8_linear(DType type, const Tensor& x, const LinearParams& params) {
  const Span span("fp8_linear");
  const Tensor input = linear_input("linear", x, params.weight);
  const int64_t width = params.weight.shape()[0];
  LATHE_REQUIRE(!params.bias || params.bias.shape() == Shape{width}, "linear: a bias of {} does not fit {} outputs",
                to_string(params.bias.shape()), width);
  Tensor y = Tensor::empty(x.device(), x.shape().with(-1, width), type);
  const Tensor weight = params.weight.value();
  count_work(matmul_flops(input, width), {&y, &input, &weight});
  x.device().fp8_linear(y.rows(), input.rows(), weight, params.bias.value());

  record({&x}, {params.weight, params.bias}, {&y}, [input, params, width](Backward& pass) {
    SummedGradient dy = pass.take_summed();
    dy.values = contiguous(dy.values, input.dtype()).rows();
    Tensor dx = pass.wants(0) ? empty_like(input) : Tensor();
    const GradientTarget dweight = params.weight.gradient();
    count_work((dx ? 2 : 1) * matmul_flops(input, width), {&dx, &dweight.tensor, &dy.values, &input});
    input.device().fp8_linear_backward({dx ? dx.rows() : dx, dweight, dy.values, input.rows(), params.weight.value()});
    differentiate_bias(params.bias, dy);
    if (dx) pass.give(0, std::move(dx));
  });
  return y;
}

}  // namespace lathe
