#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"

namespace lathe {
namespace {

void check_params(const NormParams& params, int64_t width) {
  LATHE_REQUIRE(params.weight.shape() == Shape{width} && (!params.bias || params.bias.shape() == Shape{width}),
                "norm: expected a weight, and any bias, of shape [{}]; the weight has {}", width,
                to_string(params.weight.shape()));
}

// The kernels' [R0, R1, C] view of a contiguous tensor.
Tensor as_rows(const Tensor& x) { return x ? x.reshaped({-1, 1, x.size(-1)}) : x; }

// The same view of heads [first, first + count) of a packed projection.
Tensor as_heads(const Tensor& qkv, const HeadLayout& layout, int64_t first, int64_t count) {
  return qkv.reshaped({qkv.size(0) * qkv.size(1), -1, layout.head_dim}).sliced(1, first, first + count);
}

// Returns the statistics that the backward pass needs.
Tensor run_forward(const NormParams& params, NormForward args) {
  args.kind = params.kind;
  args.eps = params.eps;
  args.stats = Tensor::empty(args.x.device(), {args.x.size(0) * args.x.size(1), 2});
  args.weight = params.weight.value();
  args.bias = params.bias.value();
  count_work(0, {&args.y, &args.sum, &args.x, &args.residual});
  args.x.device().norm_forward(args);
  return args.stats;
}

void run_backward(const NormParams& params, NormBackward args) {
  args.kind = params.kind;
  args.dweight = params.weight.gradient();
  args.dbias = params.bias.gradient();
  args.weight = params.weight.value();
  count_work(0, {&args.dx, &args.dy, &args.dsum, &args.x});
  args.x.device().norm_backward(args);
}

// The gradient of x: through the norm from dy, plus dsum if that is present. Where norms have a bias, so do the
// projections that wrote x, and their gradients are the sum of this one's rows.
SummedGradient input_gradient(const NormParams& params, const Tensor& x, const Tensor& stats, const Tensor& dy,
                              const Tensor& dsum) {
  SummedGradient dx{is_reusable(dy) ? dy : empty_like(dy)};
  run_backward(params, {.dx = as_rows(dx.values),
                        .dy = as_rows(dy),
                        .dsum = as_rows(dsum),
                        .x = as_rows(x),
                        .stats = stats,
                        .partial_sums = params.bias ? &dx.partial_sums : nullptr});
  return dx;
}

}  // namespace

Tensor norm(const Tensor& x, const NormParams& params) {
  const Span span("norm");
  const Tensor input = activations("norm", x, params.weight, params.weight.shape()[-1]);
  check_params(params, x.size(-1));
  Tensor y = empty_like(x);
  const Tensor stats = run_forward(params, {.y = as_rows(y), .x = as_rows(input)});

  record({&x}, {params.weight, params.bias}, {&y}, [input, stats, params](Backward& pass) {
    // In a pre-norm block x has already been given the residual stream's gradient.
    pass.give_summed(0, input_gradient(params, input, stats, pass.take(), pass.reclaim(0)));
  });
  return y;
}

SumAndNorm add_and_norm(const Tensor& x, const Tensor& residual, const NormParams& params) {
  const Span span("add_and_norm");
  const Tensor first = activations("add_and_norm", x, params.weight, params.weight.shape()[-1]);
  const Tensor second = activations("add_and_norm", residual, params.weight, x.size(-1));
  LATHE_REQUIRE(x.shape() == residual.shape(), "add_and_norm: cannot add {} and {}", describe(x), describe(residual));
  check_params(params, x.size(-1));
  Tensor sum = empty_like(x);
  Tensor y = empty_like(x);
  const Tensor stats =
      run_forward(params, {.y = as_rows(y), .sum = as_rows(sum), .x = as_rows(first), .residual = as_rows(second)});

  record({&x, &residual}, {params.weight, params.bias}, {&sum, &y}, [sum, stats, params](Backward& pass) {
    const Tensor dsum = pass.take(0);
    const Tensor dy = pass.take(1);
    const SummedGradient dx = dy ? input_gradient(params, sum, stats, dy, dsum) : SummedGradient{dsum};
    pass.give_summed(0, dx);
    pass.give_summed(1, dx);
  });
  return {sum, y};
}

Tensor norm_queries_and_keys(const Tensor& qkv, const HeadLayout& layout, const NormParams& query,
                             const NormParams& key) {
  const Span span("norm_queries_and_keys");
  constexpr std::string_view kOp = "norm_queries_and_keys";
  const Tensor input = activations(kOp, packed_heads(kOp, qkv, layout), query.weight, layout.width());
  check_params(query, layout.head_dim);
  check_params(key, layout.head_dim);
  const auto queries = [layout](const Tensor& x) { return as_heads(x, layout, 0, layout.heads); };
  const auto keys = [layout](const Tensor& x) { return as_heads(x, layout, layout.heads, layout.kv_heads); };
  const auto values = [layout](const Tensor& x) { return x.sliced(2, layout.value_offset(), layout.width()); };

  Tensor y = empty_like(input);
  const Tensor query_stats = run_forward(query, {.y = queries(y), .x = queries(input)});
  const Tensor key_stats = run_forward(key, {.y = keys(y), .x = keys(input)});
  copy_into(values(y), values(input));

  record({&qkv}, {query.weight, query.bias, key.weight, key.bias}, {&y}, [=](Backward& pass) {
    Tensor d = pass.take();
    if (!is_reusable(d)) d = cloned(d);
    run_backward(query, {.dx = queries(d), .dy = queries(d), .x = queries(input), .stats = query_stats});
    run_backward(key, {.dx = keys(d), .dy = keys(d), .x = keys(input), .stats = key_stats});
    pass.give(0, std::move(d));
  });
  return y;
}

}  // namespace lathe
