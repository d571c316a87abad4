#include "runtime/ops/general.h"

#include "runtime/ops/support.h"
#include "runtime/view_gradients.h"

namespace lathe {
namespace {

Tensor empty_broadcast(const Tensor& a, const Tensor& b) {
  LATHE_REQUIRE(a && b, "cannot combine {} and {}", describe(a), describe(b));
  return Tensor::empty(a.device(), broadcast(a.shape(), b.shape()), a.dtype());
}

Tensor times(const Tensor& a, const Tensor& b) {
  Tensor y = empty_broadcast(a, b);
  multiply_into(y, a, b);
  return y;
}

Tensor scaled(const Tensor& x, float factor) {
  Tensor y = empty_like(x);
  scale_into(y, x, factor);
  return y;
}

}  // namespace

Tensor use(const Param& param) {
  const Span span("use");
  LATHE_REQUIRE(param, "use: this parameter was never declared");
  Tensor y = cloned(param.value());
  record({}, {param}, {&y}, [param](Backward& pass) {
    const Tensor gradient = gradient_to_add_to(param);
    add_into(gradient, gradient, pass.take());
  });
  return y;
}

Tensor operator+(const Tensor& a, const Tensor& b) {
  const Span span("add");
  Tensor y = empty_broadcast(a, b);
  add_into(y, a, b);
  record({&a, &b}, {}, {&y}, [a_shape = a.shape(), b_shape = b.shape()](Backward& pass) {
    const Tensor dy = pass.take();
    if (pass.wants(0)) pass.give(0, summed_to(dy, a_shape));
    if (pass.wants(1)) pass.give(1, summed_to(dy, b_shape));
  });
  return y;
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  const Span span("multiply");
  Tensor y = times(a, b);
  record({&a, &b}, {}, {&y}, [a, b](Backward& pass) {
    const Tensor dy = pass.take();
    if (pass.wants(0)) pass.give(0, summed_to(times(dy, b), a.shape()));
    if (pass.wants(1)) pass.give(1, summed_to(times(dy, a), b.shape()));
  });
  return y;
}

Tensor operator*(const Tensor& x, float factor) {
  const Span span("scale");
  Tensor y = scaled(x, factor);
  record({&x}, {}, {&y}, [factor](Backward& pass) { pass.give(0, scaled(pass.take(), factor)); });
  return y;
}

Tensor operator-(const Tensor& a, const Tensor& b) { return a + b * -1.0f; }

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Span span("matmul");
  Tensor y = product(a, b);
  record({&a, &b}, {}, {&y}, [a, b](Backward& pass) {
    const Tensor dy = pass.take();
    if (pass.wants(0)) pass.give(0, product(dy, b.transposed()));
    if (pass.wants(1)) pass.give(1, product(a.transposed(), dy));
  });
  return y;
}

Tensor sum(const Tensor& x, int dim) {
  const Span span("sum");
  Tensor y = contiguous(reduced(x, Reduction::sum, dim), x.dtype());
  record({&x}, {}, {&y}, [shape = x.shape()](Backward& pass) { pass.give(0, pass.take().expanded(shape)); });
  return y;
}

Tensor sum(const Tensor& x) {
  const Span span("sum");
  Tensor y = reduced(contiguous(x).reshaped({-1}), Reduction::sum, 0).reshaped({});
  record({&x}, {}, {&y}, [shape = x.shape()](Backward& pass) { pass.give(0, pass.take().expanded(shape)); });
  return y;
}

Tensor cast(const Tensor& x, DType type) {
  const Span span("cast");
  Tensor y = contiguous(x, type);
  record({&x}, {}, {&y}, [](Backward& pass) { pass.give(0, pass.take()); });
  return y;
}

Tensor concat(const std::vector<Tensor>& parts) {
  const Span span("concat");
  LATHE_REQUIRE(!parts.empty(), "concat: there is nothing to join");
  std::vector<const Tensor*> inputs;
  std::vector<int64_t> edges{0};
  for (const Tensor& part : parts) {
    LATHE_REQUIRE(part.shape().with(-1, 1) == parts[0].shape().with(-1, 1), "concat: cannot join {} and {}",
                  describe(parts[0]), describe(part));
    inputs.push_back(&part);
    edges.push_back(edges.back() + part.size(-1));
  }
  Tensor y = Tensor::empty(parts[0].device(), parts[0].shape().with(-1, edges.back()), parts[0].dtype());
  for (size_t i = 0; i < parts.size(); ++i) copy_into(y.sliced(-1, edges[i], edges[i + 1]), parts[i]);
  record(inputs, {}, {&y}, [edges](Backward& pass) {
    const Tensor dy = pass.take();
    for (int i = 0; i + 1 < std::ssize(edges); ++i) pass.give(i, dy.sliced(-1, edges[i], edges[i + 1]));
  });
  return y;
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  const Span span("reshape");
  return (x.is_contiguous() ? x : contiguous(x)).reshaped(shape);
}

Tensor transpose(const Tensor& x, int first, int second) {
  const Span span("transpose");
  return x.transposed(first, second);
}

Tensor slice(const Tensor& x, int dim, int64_t begin, int64_t end) {
  const Span span("slice");
  return x.sliced(dim, begin, end);
}

}  // namespace lathe
