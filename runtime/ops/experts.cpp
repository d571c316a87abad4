// Moving tokens to their experts and back, and the experts' matmuls. routing.cpp decides where they go.
#include "runtime/ops/experts.h"

#include <utility>

#include "runtime/fp8.h"
#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"

namespace lathe {
namespace {

Tensor routed_rows(std::string_view op, const Tensor& rows, const Routes& routes) {
  LATHE_REQUIRE(rows.dims() == 2 && rows.size(0) == routes.tokens.numel(), "{}: expected [{}, C], got {}", op,
                routes.tokens.numel(), describe(rows));
  return activations(op, rows);
}

Tensor checked_gates(std::string_view op, const Tensor& gates, const Routes& routes) {
  LATHE_REQUIRE(gates && gates.dtype() == DType::f32 && gates.numel() == routes.places.numel() &&
                    gates.size(-1) == routes.places.size(1),
                "{}: expected fp32 gates for {} choices, got {}", op, to_string(routes.places.shape()),
                describe(gates));
  return contiguous(gates).rows();
}

// Calls `visit` with each projection's matrices [experts, out, in], and its columns of y.
void for_each_projection(const ExpertProducts& products, const Tensor& stack, const Tensor& y,
                         FunctionRef<void(const Tensor& matrices, const Tensor& columns, int64_t p)> visit) {
  for (int64_t p = 0; p < stack.size(0) / products.experts; ++p) {
    const int64_t first = p * products.experts + products.first;
    visit(stack.sliced(0, first, first + products.offsets.numel() - 1),
          y.sliced(1, p * stack.size(1), (p + 1) * stack.size(1)), p);
  }
}

}  // namespace

// A look-up, as in an embedding. Its gradient sums each token's K rows.
Tensor dispatch_tokens(const Tensor& x, const Routes& routes) {
  const Span span("dispatch_tokens");
  const Tensor tokens = activations("dispatch_tokens", x).rows();
  LATHE_REQUIRE(tokens.size(0) == routes.places.size(0), "dispatch_tokens: {} does not hold the {} routed tokens",
                describe(x), routes.places.size(0));
  Tensor rows = Tensor::empty(x.device(), {routes.tokens.numel(), x.size(-1)}, x.dtype());
  count_work(0, {&rows, &tokens});
  x.device().embedding_forward(rows, tokens, routes.tokens);

  record({&x}, {}, {&rows}, [shape = x.shape(), places = routes.places](Backward& pass) {
    const Tensor drows = pass.take();
    Tensor dx = Tensor::empty(drows.device(), shape, drows.dtype());
    count_work(0, {&dx, &drows});
    dx.device().mix_forward(dx.rows(), {.rows = drows, .places = places});
    pass.give(0, std::move(dx));
  });
  return rows;
}

// This is the transpose of combine_experts, so the two kernels change places.
Tensor dispatch_tokens(const Tensor& x, const Tensor& gates, const Routes& routes) {
  const Span span("dispatch_tokens");
  const Tensor tokens = activations("dispatch_tokens", x).rows();
  const Tensor weights = checked_gates("dispatch_tokens", gates, routes);
  LATHE_REQUIRE(tokens.size(0) == weights.size(0), "dispatch_tokens: {} does not hold the {} routed tokens",
                describe(x), weights.size(0));
  Tensor rows = Tensor::zeros(x.device(), {routes.tokens.numel(), x.size(-1)}, x.dtype());
  count_work(0, {&rows, &tokens});
  x.device().mix_backward(rows, empty_like(weights), tokens, {rows, routes.places, weights});

  record({&x, &gates}, {}, {&rows}, [=, shape = x.shape(), places = routes.places](Backward& pass) {
    const RowMix drows{pass.take(), places, weights};
    const Tensor dx = empty_like(tokens);
    const Tensor dgates = empty_like(weights);
    count_work(0, {&dx, &drows.rows, &tokens});
    dx.device().mix_forward(dx, drows);
    dx.device().mix_backward(empty_like(drows.rows), dgates, tokens, drows);
    pass.give(0, dx.reshaped(shape));
    pass.give(1, dgates.reshaped(gates.shape()));
  });
  return rows;
}

// On each expert's rows:   y = x W'        dx = dy W        dW = dy' x
void ExpertProducts::forward(const Tensor& y, const Tensor& x, const Tensor& stack) const {
  if (x.size(0) == 0) return;
  count_work(matmul_flops(x, y.size(1)), {&y, &x});
  const Tensor input = fp8 ? fp8_by_rows(x) : x;
  for_each_projection(*this, stack, y, [&](const Tensor& matrices, const Tensor& columns, int64_t /*p*/) {
    x.device().grouped_matmul(columns, input, (fp8 ? fp8_by_squares(matrices) : matrices).transposed(), offsets, false);
  });
}

void ExpertProducts::input_gradient(const Tensor& dx, const Tensor& dy, const Tensor& stack) const {
  if (dx.size(0) == 0) return;
  count_work(matmul_flops(dx, dy.size(1)), {});
  for_each_projection(*this, stack, dy, [&](const Tensor& matrices, const Tensor& columns, int64_t p) {
    dx.device().grouped_matmul(dx, fp8 ? fp8_by_rows(columns) : columns, fp8 ? fp8_by_squares(matrices) : matrices,
                               offsets, p > 0);
  });
}

void ExpertProducts::weight_gradient(const GradientTarget& dstack, const Tensor& dy, const Tensor& x) const {
  count_work(matmul_flops(x, dy.size(1)), {&dstack.tensor, &dy, &x});
  const auto factor = [&](const Tensor& rows) { return fp8 && x.size(0) > 0 ? fp8_by_columns(rows, offsets) : rows; };
  const Tensor input = factor(x);
  for_each_projection(*this, dstack.tensor, dy, [&](const Tensor& matrices, const Tensor& columns, int64_t /*p*/) {
    if (x.size(0) > 0)
      return x.device().grouped_outer_product({matrices, dstack.accumulate}, factor(columns), input, offsets);
    if (!dstack.accumulate) fill(matrices, 0);
  });
}

Tensor expert_linear(const Tensor& rows, const Param& weights, const Routes& routes) {
  const Span span("expert_linear");
  const Shape& shape = weights.shape();
  const ExpertProducts products{routes.offsets.numel() - 1, 0, routes.offsets, weights.is_fp8()};
  LATHE_REQUIRE(shape.dims() == 3 && shape[0] % products.experts == 0, "expert_linear: {} is no stack for {} experts",
                to_string(shape), products.experts);
  const Tensor input = activations("expert_linear", routed_rows("expert_linear", rows, routes), weights, shape[2]);
  const Tensor stack = weights.value();
  LATHE_REQUIRE(stack.shape() == shape, "expert_linear: this rank hosts only some experts, so run a StagedModel");
  Tensor y = Tensor::empty(rows.device(), {rows.size(0), shape[0] / products.experts * shape[1]}, rows.dtype());
  products.forward(y, input, stack);

  record({&rows}, {weights}, {&y}, [=](Backward& pass) {
    const Tensor dy = pass.take();
    products.weight_gradient(weights.gradient(), dy, input);
    if (!pass.wants(0)) return;
    Tensor dx = empty_like(input);
    products.input_gradient(dx, dy, weights.value());
    pass.give(0, std::move(dx));
  });
  return y;
}

Tensor ExpertExchange::run(const Tensor& rows, const ExpertMlps& mlps, const Routes& routes,
                           FunctionRef<void()> meanwhile) {
  meanwhile();
  return expert_linear(activate(expert_linear(rows, mlps.up, routes), mlps.activation), mlps.down, routes);
}

ExpertExchange& local_experts() {
  static ExpertExchange exchange;
  return exchange;
}

Tensor combine_experts(const Tensor& rows, const Tensor& gates, const Routes& routes) {
  const Span span("combine_experts");
  RowMix mix{routed_rows("combine_experts", rows, routes), routes.places,
             checked_gates("combine_experts", gates, routes)};
  Tensor y = Tensor::empty(rows.device(), gates.shape().with(-1, rows.size(1)), rows.dtype());
  count_work(0, {&y, &rows});
  y.device().mix_forward(y.rows(), mix);

  record({&rows, &gates}, {}, {&y}, [mix = std::move(mix), shape = gates.shape()](Backward& pass) {
    Tensor drows = is_reusable(mix.rows) ? mix.rows : empty_like(mix.rows);
    const Tensor dgates = Tensor::empty(drows.device(), shape);
    const Tensor dy = pass.take();
    count_work(0, {&drows, &dy, &mix.rows});
    drows.device().mix_backward(drows, dgates.rows(), dy.rows(), mix);
    pass.give(0, std::move(drows));
    pass.give(1, dgates);
  });
  return y;
}

Tensor combine_experts(const Tensor& rows, const Routes& routes) {
  const Span span("combine_experts");
  const Tensor input = routed_rows("combine_experts", rows, routes);
  Tensor y = Tensor::empty(rows.device(), {routes.places.size(0), rows.size(1)}, rows.dtype());
  count_work(0, {&y, &rows});
  y.device().mix_forward(y, {.rows = input, .places = routes.places});

  record({&rows}, {}, {&y}, [tokens = routes.tokens](Backward& pass) {
    const Tensor dy = pass.take();
    Tensor drows = Tensor::empty(dy.device(), {tokens.numel(), dy.size(1)}, dy.dtype());
    count_work(0, {&drows, &dy});
    dy.device().embedding_forward(drows, dy, tokens);
    pass.give(0, std::move(drows));
  });
  return y;
}

}  // namespace lathe
