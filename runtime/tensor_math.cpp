#include "runtime/tensor_math.h"

#include <array>
#include <utility>

#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/profile.h"
#include "runtime/view_gradients.h"

namespace lathe {
namespace {

// A dimension of size 1 has no meaningful stride. Gives it one that libraries accept as a pitch.
Tensor with_regular_strides(const Tensor& x) {
  Shape strides = x.strides();
  if (x.size(-1) == 1) strides[-1] = 1;
  if (x.size(-2) == 1) strides[-2] = strides[-1] == 1 ? x.size(-1) : 1;
  return x.strided(x.shape(), strides);
}

bool is_row_major(const Tensor& x) { return x.stride(-1) == 1 && x.stride(-2) >= x.size(-1); }

Tensor as_matmul_input(const Tensor& x) {
  Tensor view = with_regular_strides(x);
  return is_row_major(view) || is_row_major(view.transposed()) ? view : cloned(x);
}

// A symmetric result, and each triangular factor, saves at least half.
double least_flops(const Tensor& out, int64_t depth, const MatmulOptions& options) {
  const int halvings = static_cast<int>(options.symmetric) + static_cast<int>(options.a_triangle != Triangle::both) +
                       static_cast<int>(options.b_triangle != Triangle::both);
  constexpr std::array kShare{1.0, 1 / 2.0, 1 / 6.0, 1 / 6.0};
  return 2 * static_cast<double>(out.numel()) * static_cast<double>(depth) * kShare.at(halvings);
}

Tensor copied(const Tensor& x, DType type) {
  const Tensor copy = Tensor::empty(x.device(), x.shape(), type);
  copy_into(copy, x);
  return carry_gradient(x, copy, [](Tensor dy, const Shape& /*shape*/) { return dy; });
}

}  // namespace

Tensor cloned(const Tensor& x) { return copied(x, x.dtype()); }

Tensor contiguous(const Tensor& x, DType type) {
  if (x.is_contiguous() && x.dtype() == type) return x.reshaped(x.shape());
  return copied(x, type);
}

void matmul_into(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const bool batched = a.dims() == 3;
  LATHE_REQUIRE((a.dims() == 2 || batched) && b.dims() == a.dims() && a.size(-1) == b.size(-2) && a.size(-1) > 0 &&
                    (!batched || a.size(0) == b.size(0)) && out.shape() == a.shape().with(-1, b.size(-1)),
                "matmul: {} times {} does not give {}", describe(a), describe(b), describe(out));
  LATHE_REQUIRE(
      is_floating(a.dtype()) && a.dtype() == b.dtype() && (out.dtype() == a.dtype() || out.dtype() == DType::f32),
      "matmul: the inputs must share a floating type, and the output have it or fp32; got {} times {} into {}",
      describe(a), describe(b), describe(out));
  LATHE_REQUIRE(&a.device() == &out.device() && &b.device() == &out.device(), "matmul needs its tensors on one device");
  if (out.numel() == 0) return;

  const Tensor target = with_regular_strides(out);
  LATHE_REQUIRE(is_row_major(target), "matmul: the output's rows must be contiguous");
  MatmulOptions checked = options;
  if (options.addend) {
    checked.addend = with_regular_strides(options.addend);
    LATHE_REQUIRE(checked.addend.shape() == out.shape() && checked.addend.strides() == target.strides() &&
                      checked.addend.dtype() == out.dtype(),
                  "matmul: the addend ({}) must be laid out like the output ({})", describe(options.addend),
                  describe(out));
  }
  LATHE_REQUIRE(!options.bias || (!batched && options.bias.shape() == Shape{out.size(-1)} &&
                                  options.bias.dtype() == out.dtype() && options.bias.is_contiguous()),
                "matmul: a bias of {} does not fit an output of {}", describe(options.bias), describe(out));
  LATHE_REQUIRE(!options.symmetric || out.size(-1) == out.size(-2), "matmul: {} cannot be symmetric", describe(out));
  for (const auto& [factor, triangle] : {std::pair{&a, options.a_triangle}, std::pair{&b, options.b_triangle}}) {
    LATHE_REQUIRE(triangle == Triangle::both || factor->size(-1) == factor->size(-2), "matmul: {} cannot be triangular",
                  describe(*factor));
  }
  count_work(least_flops(out, a.size(-1), options), {&out, &a, &b, &options.addend});
  out.device().matmul(target, as_matmul_input(a), as_matmul_input(b), checked);
}

Tensor product(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  Tensor out = Tensor::empty(a.device(), a.shape().with(-1, b.size(-1)), a.dtype());
  matmul_into(out, a, b, options);
  return out;
}

Tensor reduced(const Tensor& x, Reduction reduction, int first, int last) {
  const Shape& shape = x.shape();
  first = shape.resolve(first);
  last = shape.resolve(last);
  LATHE_REQUIRE(is_floating(x.dtype()) && x.numel() > 0 && first <= last, "cannot reduce dimensions {} to {} of {}",
                first, last, describe(x));
  const int64_t outer = shape.product(0, first);
  const int64_t inner = shape.product(last + 1, shape.dims());
  const Tensor out = Tensor::empty(x.device(), {outer, inner});
  count_work(0, {&out, &x});
  x.device().reduce(out, contiguous(x).reshaped({outer, -1, inner}), reduction, false);

  Shape kept = shape;
  for (int dim = first; dim <= last; ++dim) kept[dim] = 1;
  return out.reshaped(kept);
}

}  // namespace lathe
