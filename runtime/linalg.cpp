#include "runtime/linalg.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "runtime/base/log.h"
#include "runtime/for_each.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

struct DivideByLargest {
  LATHE_HOST_DEVICE void operator()(float& out, float x, float largest) const { out = largest == 0 ? 0 : x / largest; }
};

// Gives a zero matrix distinct, falling eigenvalues, which make its eigenbasis the identity under any solver.
struct BreakZeroMatrix {
  float size;
  LATHE_HOST_DEVICE void operator()(float& diagonal_entry, float index, float largest) const {
    if (largest == 0) diagonal_entry = 1 - index / size;
  }
};

void check_square_batch(const Tensor& x, const Shape& shape) {
  if (x.dims() != 3 || x.size(1) != x.size(2) || x.shape() != shape || x.dtype() != DType::f32 || !x.is_contiguous()) {
    throw std::invalid_argument("expected a contiguous fp32 batch of square matrices of shape " + to_string(shape) +
                                ", not " + describe(x));
  }
}

void report(const std::vector<Factorized>& results, const Tensor& q, std::string_view what, std::string_view purpose) {
  const auto tell = [&](Factorized outcome, const char* consequence) {
    const auto count = std::count(results.begin(), results.end(), outcome);
    if (count == 0) return;
    warn(std::string(purpose) + ": the " + std::string(what) + " of " + std::to_string(count) + " matrices of size " +
         std::to_string(q.size(1)) + consequence);
  };
  tell(Factorized::in_fp64, " failed in fp32 and was done in fp64");
  tell(Factorized::failed, " failed in fp32 and in fp64; their previous basis is kept");
}

}  // namespace

void eigenvectors_into(const Tensor& q, const Tensor& s, std::string_view purpose) {
  check_square_batch(q, s.shape());
  const Tensor largest = reduced(s, Reduction::max_abs, 1, 2);
  const Tensor scaled = empty_like(q);
  for_each(DivideByLargest{}, scaled, s, largest);
  for_each(BreakZeroMatrix{static_cast<float>(s.size(1))}, diagonal(scaled), arange(s.device(), s.size(1)),
           largest.reshaped({-1, 1}));
  report(q.device().eigenvectors(q, scaled), q, "eigendecomposition", purpose);
}

void orthogonal_factor_into(const Tensor& q, const Tensor& a, std::string_view purpose) {
  if (q.dims() != 3 || q.size(1) < q.size(2) || q.shape() != a.shape() || q.dtype() != DType::f32 ||
      !q.is_contiguous()) {
    throw std::invalid_argument("expected a contiguous fp32 batch of square or tall matrices of shape " +
                                to_string(a.shape()) + ", not " + describe(q));
  }
  report(q.device().orthogonal_factor(q, scaled_to_unit_max(a)), q, "QR decomposition", purpose);
}

void solve_triangular(const Tensor& x, const Tensor& u, Side side) {
  const int64_t size = x.size(side == Side::left ? 1 : 2);
  check_square_batch(u, {x.size(0), size, size});
  if (x.dims() != 3 || x.dtype() != DType::f32 || !x.is_contiguous()) {
    throw std::invalid_argument("solve_triangular needs a contiguous fp32 batch, not " + describe(x));
  }
  x.device().solve_triangular(x, u, side);
}

void set_diagonal_matrix(const Tensor& x, float value) {
  fill(x, 0);
  fill(diagonal(x), value);
}

Tensor diagonal(const Tensor& x) {
  return x.strided({x.size(0), std::min(x.size(1), x.size(2))}, {x.stride(0), x.stride(1) + x.stride(2)});
}

Tensor scaled_to_unit_max(const Tensor& x) {
  Tensor scaled = empty_like(x);
  for_each(DivideByLargest{}, scaled, x, reduced(x, Reduction::max_abs, 1, 2));
  return scaled;
}

}  // namespace lathe
