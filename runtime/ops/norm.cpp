#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"
#include "runtime/view_gradients.h"

namespace lathe {
namespace {

Tensor checked_input(std::string_view op, const Tensor& x, const NormParams& params) {
  if (!params.weight) return activations(op, x);
  const Shape& shape = params.weight.shape();
  LATHE_REQUIRE(shape.dims() == 1 && (!params.bias || params.bias.shape() == shape),
                "{}: expected a weight, and any bias, of shape [C]; the weight has {}", op, to_string(shape));
  return activations(op, x, params.weight, shape[0]);
}

// The kernels' [R0, R1, C] view of a contiguous tensor.
Tensor as_rows(const Tensor& x) { return x ? x.reshaped({-1, 1, x.size(-1)}) : x; }

// The same view of `count` columns of a packed projection, from column `first`: a row for each head, or one for all.
Tensor as_heads(const Tensor& qkv, const NormParams& params, int64_t head_dim, int64_t first, int64_t count) {
  const int64_t width = params.weight ? params.weight.shape().numel() : head_dim;
  LATHE_REQUIRE(width == head_dim || width == count, "norm_queries_and_keys: expected a weight of [{}] or [{}], not {}",
                head_dim, count, to_string(params.weight.shape()));
  return untracked(qkv).strided({qkv.size(0) * qkv.size(1), count / width, width}, {qkv.size(2), width, 1}, first);
}

template <class Args>
void set_gain(Args& args, const NormParams& params) {
  args.kind = params.kind;
  args.offset = params.weight ? params.offset : 1;
  args.weight =
      params.weight ? params.weight.value() : Tensor::zeros(args.x.device(), {args.x.size(2)}, args.x.dtype());
}

// Returns the statistics that the backward pass needs.
Tensor run_forward(const NormParams& params, NormForward args) {
  set_gain(args, params);
  args.eps = params.eps;
  args.stats = Tensor::empty(args.x.device(), {args.x.size(0) * args.x.size(1), 2});
  args.bias = params.bias.value();
  count_work(0, {&args.y, &args.sum, &args.x, &args.residual});
  args.x.device().norm_forward(args);
  return args.stats;
}

void run_backward(const NormParams& params, NormBackward args) {
  set_gain(args, params);
  args.dweight = params.weight.gradient();
  args.dbias = params.bias.gradient();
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
  const Tensor input = checked_input("norm", x, params);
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
  const Tensor first = checked_input("add_and_norm", x, params);
  const Tensor second = checked_input("add_and_norm", residual, params);
  LATHE_REQUIRE(x.shape() == residual.shape() && x.dtype() == residual.dtype(), "add_and_norm: cannot add {} and {}",
                describe(x), describe(residual));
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
  Tensor input = packed_heads(kOp, qkv, layout);
  if (query.weight) input = activations(kOp, input, query.weight, layout.width());
  const auto queries = [=](const Tensor& x) { return as_heads(x, query, layout.head_dim, 0, layout.key_offset()); };
  const auto keys = [=](const Tensor& x) {
    return as_heads(x, key, layout.head_dim, layout.key_offset(), layout.value_offset() - layout.key_offset());
  };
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
