#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"

namespace lathe {
namespace {

// y = x W' + b        dx = dy W        dW = dy' x        db = the sum of dy's rows
Tensor project(const Tensor& x, const Param& weight, const Param& bias, DType type) {
  LATHE_REQUIRE(weight.shape().dims() == 2, "linear: expected a weight [N, K], got {}", to_string(weight.shape()));
  const Tensor input = activations("linear", x, weight, weight.shape()[1]);
  Tensor y = Tensor::empty(x.device(), x.shape().with(-1, weight.shape()[0]), type);
  matmul_into(y.rows(), input.rows(), weight.value().transposed(), {.bias = bias.value()});

  record({&x}, {weight, bias}, {&y}, [input, weight, bias](Backward& pass) {
    const Tensor dy = contiguous(pass.take(), input.dtype()).rows();
    const GradientTarget dweight = weight.gradient();
    matmul_into(dweight.tensor, dy.transposed(), input.rows(), {.beta = dweight.accumulate ? 1.0f : 0.0f});
    if (bias) {
      const GradientTarget dbias = bias.gradient();
      dy.device().reduce(dbias.tensor.reshaped({1, -1}), dy.reshaped({1, dy.size(0), dy.size(1)}), Reduction::sum,
                         dbias.accumulate);
    }
    if (pass.wants(0)) pass.give(0, product(dy, weight.value()).reshaped(input.shape()));
  });
  return y;
}

}  // namespace

Tensor linear(const Tensor& x, const Param& weight, const Param& bias) { return project(x, weight, bias, x.dtype()); }

Tensor linear_to_fp32(const Tensor& x, const Param& weight) { return project(x, weight, {}, DType::f32); }

}  // namespace lathe
