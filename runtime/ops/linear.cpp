#include "runtime/ops/linear.h"

#include "runtime/ops/support.h"

namespace lathe {

Tensor linear_input(std::string_view op, const Tensor& x, const Param& weight) {
  LATHE_REQUIRE(weight.shape().dims() == 2, "{}: expected a weight [out, in], got {}", op, to_string(weight.shape()));
  return activations(op, x, weight, weight.shape()[1]);
}

// dW = dy' x
void differentiate_params(const LinearParams& params, const SummedGradient& dy, const Tensor& x) {
  const GradientTarget dweight = params.weight.gradient();
  count_work(matmul_flops(dy.values, x.size(-1)), {&dweight.tensor, &dy.values, &x});
  x.device().matmul(dweight.tensor, transposed_matrix(dy.values.rows()), x.rows(),
                    {.beta = dweight.accumulate ? 1.0f : 0.0f});
  differentiate_bias(params.bias, dy);
}

// db = the sum of dy's rows
void differentiate_bias(const Param& bias, const SummedGradient& dy) {
  const GradientTarget dbias = bias.gradient();
  if (!dbias.tensor) return;
  const Tensor& terms = dy.partial_sums ? dy.partial_sums : dy.values;
  terms.device().reduce(dbias.tensor.reshaped({1, -1}), terms.reshaped({1, -1, terms.size(-1)}), Reduction::sum,
                        dbias.accumulate);
}

namespace {

// y = x W' + b        dx = dy W
Tensor linear_to(DType type, const Tensor& x, const LinearParams& params) {
  if (params.weight.is_fp8()) return fp8_linear(type, x, params);
  const Span span("linear");
  const Tensor input = linear_input("linear", x, params.weight);
  Tensor y = Tensor::empty(x.device(), x.shape().with(-1, params.weight.shape()[0]), type);
  matmul_into(y.rows(), input.rows(), params.weight.value().transposed(), {.bias = params.bias.value()});

  record({&x}, {params.weight, params.bias}, {&y}, [input, params](Backward& pass) {
    SummedGradient dy = pass.take_summed();
    dy.values = contiguous(dy.values, input.dtype()).rows();
    differentiate_params(params, dy, input);
    if (pass.wants(0)) pass.give(0, product(dy.values, params.weight.value()).reshaped(input.shape()));
  });
  return y;
}

}  // namespace

Tensor linear(const Tensor& x, const Param& weight, const Param& bias) {
  return linear_to(x.dtype(), x, {weight, bias});
}

Tensor linear_to_fp32(const Tensor& x, const Param& weight) { return linear_to(DType::f32, x, {weight}); }

}  // namespace lathe
