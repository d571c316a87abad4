#include "optim/matrix/kron_factor.h"

#include <cfloat>
#include <cmath>

#include "optim/matrix/selection.h"
#include "runtime/for_each.h"
#include "runtime/linalg.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct Divide {
  LATHE_HOST_DEVICE void operator()(float& x, float divisor) const { x /= divisor; }
};

// largest ||S x|| / ||x||
struct Bound {
  LATHE_HOST_DEVICE void operator()(float& largest, float sx_squares, float x_squares) const {
    largest = largest == 0 ? 0 : largest * sqrtf(sx_squares / x_squares);
  }
};

struct UpperStep {
  LATHE_HOST_DEVICE void operator()(float& t1, float t2, float row, float col, float lr, float bound) const {
    t1 = row <= col ? lr * ((t1 - t2) / (bound + FLT_MIN)) : 0;
  }
};

struct DiagonalStep {
  LATHE_HOST_DEVICE void operator()(float& q, float t1, float t2, float lr, float bound) const {
    q -= lr * ((t1 - t2) / (bound + FLT_MIN)) * q;
  }
};

// A lower bound on the spectral norm of symmetric s: two rounds of power iteration from its longest column.
Tensor spectral_lower_bound(const Tensor& s) {
  const Tensor scaled = scaled_to_unit_max(s);
  const Tensor longest = mask_of_largest(reduced(scaled, Reduction::sum_squares, 2), 1);  // [n, k, 1]
  const Tensor x = product(scaled, product(scaled, longest));
  Tensor bound = reduced(s, Reduction::max_abs, 1, 2);
  for_each(Bound{}, bound, reduced(product(scaled, x), Reduction::sum_squares, 1),
           reduced(x, Reduction::sum_squares, 1));
  return bound;
}

Tensor scaled_by(const Tensor& x, const Tensor& diagonal_entries) {
  Tensor result = empty_like(x);
  multiply_into(result, x, diagonal_entries);
  return result;
}

}  // namespace

void KronFactor::reset(float scale) const { triangular ? set_diagonal_matrix(q, scale) : fill(q, scale); }

Tensor KronFactor::times(const Tensor& x) const {
  if (!triangular) return scaled_by(x, q);
  return side == Side::left ? product(q, x, {.a_triangle = Triangle::upper})
                            : product(x, q.transposed(), {.b_triangle = Triangle::lower});
}

Tensor KronFactor::transposed_times(const Tensor& x) const {
  if (!triangular) return scaled_by(x, q);
  return side == Side::left ? product(q.transposed(), x, {.a_triangle = Triangle::lower})
                            : product(x, q, {.b_triangle = Triangle::upper});
}

void KronFactor::solve(const Tensor& x) const { triangular ? solve_triangular(x, q, side) : for_each(Divide{}, x, q); }

void KronFactor::fit(const Tensor& a, const Tensor& b, const Tensor& lr) const {
  // x x', or only its diagonal.
  const auto gram = [&](const Tensor& x) {
    if (!triangular) return reduced(x, Reduction::sum_squares, side == Side::left ? 2 : 1);
    const Tensor facing = side == Side::left ? x : x.transposed();
    return product(facing, facing.transposed(), {.symmetric = true});
  };
  const Tensor t1 = gram(a);
  const Tensor t2 = gram(b);
  const Tensor sum = empty_like(t1);
  add_into(sum, t1, t2);
  if (!triangular) return for_each(DiagonalStep{}, q, t1, t2, lr, reduced(sum, Reduction::max_abs, 1, 2));

  const Tensor index = arange(q.device(), q.size(1));
  for_each(UpperStep{}, t1, t2, index.reshaped({-1, 1}), index, lr, spectral_lower_bound(sum));
  copy_into(
      q, product(t1, q,
                 {.alpha = -1, .beta = 1, .addend = q, .a_triangle = Triangle::upper, .b_triangle = Triangle::upper}));
}

}  // namespace lathe
