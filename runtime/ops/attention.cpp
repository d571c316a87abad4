// Of the T x T probabilities only each row's log-sum is saved. The backward kernel recomputes them from it.
#include <algorithm>
#include <utility>

#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"
#include "runtime/view_gradients.h"

namespace lathe {
namespace {

// Of q k' and of p v, over the keys that the window and the chunk show. Documents are not known here.
double forward_flops(const AttentionArgs& args) {
  const auto time = static_cast<double>(args.q.size(1));
  const auto span = [time](int64_t limit) { return limit > 0 ? std::min(time, static_cast<double>(limit)) : time; };
  const double chunk = span(args.mask.chunk);
  const double window = std::min(chunk, span(args.mask.window));
  const double mean_keys = window - window * (window - 1) / (2 * chunk);
  return (matmul_flops(args.q, 1) + matmul_flops(args.out, 1)) * mean_keys;
}

void check_document_starts(const Tensor& starts, const Tensor& q) {
  flat_ids("causal_attention", starts, q.device());
  const int64_t time = q.size(1);
  LATHE_REQUIRE(starts.shape() == (Shape{q.size(0), time}),
                "causal_attention: the document starts are {}, not [{}, {}]", describe(starts), q.size(0), time);
  if (q.device().kind() == DeviceKind::cuda) return;  // reading them would stall the GPU
  const std::vector<int32_t> values = starts.to_ints();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t t = i % time;
    LATHE_REQUIRE(values[i] == t || (t > 0 && values[i] == values[i - 1]),
                  "causal_attention: position {} has the document start {}; it must be its own position, or the start "
                  "of the token before",
                  t, values[i]);
  }
}

// Runs the kernel, and returns its result as [B, T, H Dv].
Tensor attend(AttentionArgs& args, const AttentionOptions& options) {
  args.scale = options.scale.value_or(default_attention_scale(args.q.size(3)));
  args.mask = options.mask;
  LATHE_REQUIRE(args.scale > 0 && args.mask.window >= 0 && args.mask.chunk >= 0,
                "causal_attention: the scale {} must be positive, and the window {} and the chunk {} not negative",
                args.scale, args.mask.window, args.mask.chunk);
  if (args.mask.document_starts) check_document_starts(args.mask.document_starts, args.q);
  count_work(forward_flops(args), {&args.out, &args.q, &args.k, &args.v});
  if (options.max_logits) args.max_logits = empty_like(args.lse);
  args.q.device().attention_forward(args);
  if (options.max_logits) {
    const Tensor by_sequence = reduced(std::exchange(args.max_logits, {}), Reduction::max, 2);
    copy_into(options.max_logits, reduced(by_sequence, Reduction::max, 0).reshaped({-1}));
  }
  return args.out.reshaped({args.q.size(0), args.q.size(1), -1});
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
