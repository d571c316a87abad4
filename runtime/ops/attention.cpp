// Of the T x T probabilities only each row's log-sum is saved. The backward kernel recomputes them from it.
#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"
#include "runtime/view_gradients.h"

namespace lathe {
namespace {

// Of q k' and of p v, each over half of T x T.
double forward_flops(const AttentionArgs& args) {
  return matmul_flops(args.q, args.q.size(1) + 1) / 2 + matmul_flops(args.out, args.q.size(1) + 1) / 2;
}

// Runs the kernel, and returns its result as [B, T, H Dv].
Tensor attend(AttentionArgs& args, const AttentionOptions& options) {
  const AttentionMask& mask = args.mask = options.mask;
  const Shape tokens{args.q.size(0), args.q.size(1)};
  LATHE_REQUIRE(mask.window >= 0 && mask.chunk >= 0, "causal_attention: a window of {} or a chunk of {} is negative",
                mask.window, mask.chunk);
  if (const Tensor& starts = mask.document_starts) {
    flat_ids("causal_attention", starts, args.q.device());
    LATHE_REQUIRE(starts.shape() == tokens, "causal_attention: the document starts are {}, not {}", describe(starts),
                  to_string(tokens));
  }
  args.scale = options.scale.value_or(default_attention_scale(args.q.size(3)));
  count_work(forward_flops(args), {&args.out, &args.q, &args.k, &args.v});
  args.q.device().attention_forward(args);
  return args.out.reshaped({tokens[0], tokens[1], -1});
}

void differentiate(const AttentionArgs& args, const AttentionGradients& d) {
  count_work(2.5 * forward_flops(args), {&d.dq, &d.dk, &d.dv, &d.dout, &args.out, &args.q, &args.k, &args.v});
  args.q.device().attention_backward(args, d);
}

}  // namespace

Tensor causal_attention(const Tensor& qkv, const HeadLayout& layout, const AttentionOptions& options) {
  const Span span("attention");
  const Tensor input = untracked(packed_heads("causal_attention", qkv, layout));
  AttentionArgs args = packed_attention_args(input, layout);
  Tensor y = attend(args, options);

  record({&qkv}, {}, {&y}, [input, layout, args](Backward& pass) {
    const Tensor dqkv = empty_like(input);
    differentiate(args, packed_attention_gradients(dqkv, layout, pass.take()));
    pass.give(0, dqkv);
  });
  return y;
}

Tensor causal_attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  const Span span("attention");
  // Reshaping also resets the strides of dimensions of size 1, which the kernels read.
  const auto checked = [](const Tensor& x) {
    return untracked(activations("causal_attention", x)).reshaped(x.shape());
  };
  AttentionArgs args{.q = checked(q), .k = checked(k), .v = checked(v)};
  LATHE_REQUIRE(q.dims() == 4 && k.dims() == 4 && v.dims() == 4 && k.shape() == q.shape().with(2, k.size(2)) &&
                    v.shape() == k.shape().with(3, v.size(3)) && q.size(2) % k.size(2) == 0 && k.dtype() == q.dtype() &&
                    v.dtype() == q.dtype() && &k.device() == &q.device() && &v.device() == &q.device(),
                "causal_attention: expected [B, T, H, D], [B, T, Hkv, D] and [B, T, Hkv, Dv] of one type and device, "
                "got {}, {} and {}",
                describe(q), describe(k), describe(v));
  args.out = Tensor::empty(q.device(), q.shape().with(3, v.size(3)), q.dtype());
  args.lse = Tensor::empty(q.device(), {q.size(0), q.size(2), q.size(1)});
  Tensor y = attend(args, options);

  record({&q, &k, &v}, {}, {&y}, [args](Backward& pass) {
    const AttentionGradients d{empty_like(args.q), empty_like(args.k), empty_like(args.v),
                               pass.take().reshaped(args.out.shape())};
    differentiate(args, d);
    pass.give(0, d.dq);
    pass.give(1, d.dk);
    pass.give(2, d.dv);
  });
  return y;
}

}  // namespace lathe
