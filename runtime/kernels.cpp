#include "runtime/kernels.h"

#include <algorithm>

#include "runtime/draw_targets.h"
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
    const auto rows = [&](const Tensor& all) { return all ? all.sliced(0, begin, end) : all; };
    const Tensor logits = buffer.sliced(0, 0, end - begin);
    matmul(logits, rows(args.x), args.weight.transposed(), {.bias = args.bias});
    CrossEntropy loss = args.loss;
    loss.logits = logits;
    for (Tensor* by_token : {&loss.losses, &loss.log_sums, &loss.targets}) *by_token = rows(*by_token);
    if (args.draws) draw_targets(loss, rows(args.draws));
    cross_entropy(loss);
    if (!args.dx) continue;
    // `logits` now holds their gradient.
    const auto adds = [&](const GradientTarget& target) { return target.accumulate || begin > 0; };
    matmul(rows(args.dx), logits, args.weight, {});
    matmul(args.dweight.tensor, logits.transposed(), rows(args.x), {.beta = adds(args.dweight) ? 1.0f : 0.0f});
    if (!args.bias) continue;
    reduce(args.dbias.tensor.reshaped({1, -1}), logits.reshaped({1, -1, padded_vocab}), Reduction::sum,
           adds(args.dbias));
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
