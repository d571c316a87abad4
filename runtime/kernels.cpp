#include "runtime/kernels.h"

#include <algorithm>

#include "runtime/tensor_math.h"

namespace lathe {

Tensor transposed_matrix(const Tensor& x) {
  const bool is_vector = x.size(0) == 1 || x.size(1) == 1;
  return is_vector ? x.reshaped({x.size(1), x.size(0)}) : x.transposed();
}

void Kernels::activated_linear(const ActivatedLinear& args) {
  matmul(args.h, args.x, transposed_matrix(args.weight), {.bias = args.bias});
  activation_forward(args.y, args.h, args.activation);
}

SummedGradient Kernels::activated_linear_backward(const ActivatedLinearBackward& args) {
  matmul(args.scratch, args.dy, args.next_weight, {});
  activation_backward(args.h, args.scratch, args.h, args.activation);
  return {args.h};
}

void Kernels::head_loss(const HeadLoss& args) {
  const int64_t tokens = args.x.size(0);
  const int64_t padded_vocab = args.weight.size(0);
  const int64_t chunk = std::min(tokens, head_chunk_tokens(padded_vocab));
  const Tensor buffer = Tensor::empty(args.x.device(), {chunk, padded_vocab}, args.x.dtype());

  for (int64_t begin = 0; begin < tokens; begin += chunk) {
    const int64_t end = std::min(tokens, begin + chunk);
    const Tensor x = args.x.sliced(0, begin, end);
    const Tensor logits = buffer.sliced(0, 0, end - begin);
    matmul(logits, x, args.weight.transposed(), {});
    cross_entropy(args.losses.sliced(0, begin, end), logits, args.targets.sliced(0, begin, end), args.vocab,
                  args.dx ? args.grad_scale : 0);
    if (!args.dx) continue;
    // `logits` now holds their gradient.
    matmul(args.dx.sliced(0, begin, end), logits, args.weight, {});
    matmul(args.dweight.tensor, logits.transposed(), x, {.beta = args.dweight.accumulate || begin > 0 ? 1.0f : 0.0f});
  }
}

void Kernels::grouped_matmul(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& offsets,
                             bool accumulate) {
  const std::vector<int32_t> starts = offsets.to_ints();
  for (int64_t e = 0; e < b.size(0); ++e) {
    const auto group = [&](const Tensor& x) { return x.sliced(0, starts[e], starts[e + 1]); };
    matmul_into(group(out), group(a), b.at(e), {.beta = accumulate ? 1.0f : 0.0f});
  }
}

void Kernels::grouped_outer_product(const GradientTarget& out, const Tensor& a, const Tensor& b,
                                    const Tensor& offsets) {
  const std::vector<int32_t> starts = offsets.to_ints();
  for (int64_t e = 0; e < out.tensor.size(0); ++e) {
    const auto group = [&](const Tensor& x) { return x.sliced(0, starts[e], starts[e + 1]); };
    if (starts[e] < starts[e + 1]) {
      matmul_into(out.tensor.at(e), group(a).transposed(), group(b), {.beta = out.accumulate ? 1.0f : 0.0f});
    } else if (!out.accumulate) {
      fill(out.tensor.at(e), 0);
    }
  }
}

}  // namespace lathe
