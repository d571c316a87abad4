// The kernels that optimizer rules use: products with their options, reductions and factorizations.
#include "runtime/tensor_math.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/log.h"
#include "runtime/linalg.h"
#include "tests/support/compare.h"
#include "tests/support/devices.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

class TensorMath : public DeviceTest {
 protected:
  static void expect_match(const std::function<Tensor(Device&)>& compute, double tolerance) {
    EXPECT_TRUE(is_close(compute(device()).to_floats(), compute(reference()).to_floats(), tolerance));
  }

  static std::vector<float> identities(int64_t count, int64_t size) {
    std::vector<float> values(count * size * size);
    for (int64_t i = 0; i < count * size; ++i) values[i * size + i % size] = 1;
    return values;
  }
};

double tolerance_of(DType type) { return type == DType::f32 ? 1e-5 : 5e-3; }

TEST_P(TensorMath, MatmulOfKnownMatrices) {
  const Tensor a = Tensor::from_floats(device(), {2, 3}, std::vector<float>{1, 2, 3, 4, 5, 6});
  const Tensor bias = Tensor::from_floats(device(), {2}, std::vector<float>{100, 200});
  EXPECT_EQ(product(a, a.transposed(), {.alpha = 2, .bias = bias}).to_floats(),
            (std::vector<float>{128, 264, 164, 354}));
}

TEST_P(TensorMath, MatmulTakesAnyTransposesAndAnAddend) {
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const int transposes : {0, 1, 2, 3}) {
      SCOPED_TRACE(transposes);
      expect_match(
          [&](Device& on) {
            const auto operand = [&](int64_t rows, int64_t cols, bool transposed) {
              return transposed ? random_tensor(on, {3, cols, rows}, rows, type).transposed()
                                : random_tensor(on, {3, rows, cols + 3}, rows, type).sliced(2, 1, cols + 1);
            };
            return product(operand(21, 40, (transposes & 1) != 0), operand(40, 17, (transposes & 2) != 0),
                           {.alpha = 0.5f, .beta = -2, .addend = random_tensor(on, {3, 21, 17}, 5, type)});
          },
          tolerance_of(type));
    }
  }
}

TEST_P(TensorMath, MatmulAccumulatesBf16ProductsInFp32) {
  expect_match(
      [](Device& on) {
        Tensor out = random_tensor(on, {24, 40}, 1);
        matmul_into(out.sliced(1, 8, 40), random_tensor(on, {300, 24}, 2, DType::bf16).transposed(),
                    random_tensor(on, {300, 32}, 3, DType::bf16), {.beta = 1});
        return out;
      },
      1e-5);
}

TEST_P(TensorMath, SymmetricProductsAreWhole) {
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const int64_t size : {1, 37, 260, 1030}) {
      SCOPED_TRACE(size);
      expect_match(
          [&](Device& on) {
            const Tensor x = random_tensor(on, {size > 1000 ? 1 : 2, size, 3}, 1, type);
            const Tensor gram = product(x, x.transposed(), {.symmetric = true});
            const Tensor y = random_tensor(on, {x.size(0), 2, size}, 2, type);
            return product(y.transposed(), y, {.alpha = 2, .beta = 0.5f, .addend = gram, .symmetric = true});
          },
          tolerance_of(type));
    }
  }
}

TEST_P(TensorMath, MatmulAddsBothABiasAndAnAddend) {
  for (const DType type : {DType::f32, DType::bf16}) {
    const auto make = [&](const Shape& shape, const std::vector<float>& values) {
      return Tensor::from_floats(device(), shape, values, type);
    };
    const Tensor a = make({2, 3}, {1, 2, 3, 4, 5, 6});
    const MatmulOptions options{.beta = 2, .addend = make({2, 2}, {1, 2, 3, 4}), .bias = make({2}, {10, 20})};
    EXPECT_EQ(product(a, a.transposed(), options).to_floats(), (std::vector<float>{26, 56, 48, 105}));
  }
}

TEST_P(TensorMath, PromisesOfTriangularFactorsChangeNoResult) {
  using enum Triangle;
  for (const int64_t size : {1, 37, 203}) {
    std::vector<float> values = random_floats(2 * size * size, 1);
    for (int64_t row = 0; row < 2 * size; ++row) std::fill_n(&values[row * size], row % size, 0);
    const Tensor u = Tensor::from_floats(device(), {2, size, size}, values);
    const Tensor l = u.transposed();
    const Tensor wide = random_tensor(device(), {2, size, 45}, 2);
    const auto expect_same = [&](const Tensor& a, const Tensor& b, const MatmulOptions& promises) {
      const MatmulOptions without{.alpha = promises.alpha, .beta = promises.beta, .addend = promises.addend};
      EXPECT_TRUE(is_close(product(a, b, promises).to_floats(), product(a, b, without).to_floats(), 1e-5))
          << size << ", triangles " << static_cast<int>(promises.a_triangle) << static_cast<int>(promises.b_triangle);
    };
    expect_same(u, wide, {.a_triangle = upper});
    expect_same(l, wide, {.beta = 2, .addend = wide, .a_triangle = lower});
    expect_same(wide.transposed(), u, {.b_triangle = upper});
    expect_same(wide.transposed(), l, {.b_triangle = lower});
    expect_same(u, u, {.alpha = -1, .beta = 1, .addend = u, .a_triangle = upper, .b_triangle = upper});
    expect_same(l, l, {.a_triangle = lower, .b_triangle = lower});
    expect_same(l, u, {.symmetric = true, .a_triangle = lower, .b_triangle = upper});
    expect_same(u, l, {.symmetric = true, .a_triangle = upper, .b_triangle = lower});
  }
}

TEST_P(TensorMath, Tf32CostsNoMoreThanItsRounding) {
  const Tensor x = random_tensor(device(), {2, 48, 64}, 1);
  EXPECT_TRUE(is_close(product(x, x.transposed(), {.allow_tf32 = true}).to_floats(),
                       product(x, x.transposed()).to_floats(), 0x1p-9));
}

TEST_P(TensorMath, ReductionsOfKnownValues) {
  const Tensor x = Tensor::from_floats(device(), {4}, std::vector<float>{-4, -1, -2, -3});
  EXPECT_EQ(reduced(x, Reduction::sum, 0).item(), -10);
  EXPECT_EQ(reduced(x, Reduction::sum_squares, 0).item(), 30);
  EXPECT_EQ(reduced(x, Reduction::sum_abs, 0).item(), 10);
  EXPECT_EQ(reduced(x, Reduction::max, 0).item(), -1);
  EXPECT_EQ(reduced(x, Reduction::max_abs, 0).item(), 4);
}

TEST_P(TensorMath, ReductionsMatchTheReferenceAndKeepNan) {
  for (const Reduction kind :
       {Reduction::sum, Reduction::sum_squares, Reduction::sum_abs, Reduction::max, Reduction::max_abs}) {
    for (const Shape& shape :
         {Shape{3, 1, 2}, Shape{2, 40001, 1}, Shape{70, 33, 1}, Shape{2, 700, 24}, Shape{1, 5, 301}}) {
      SCOPED_TRACE(to_string(shape));
      expect_match(
          [&](Device& on) {
            const Tensor x = random_tensor(on, shape, 3, shape[0] == 2 ? DType::bf16 : DType::f32);
            fill(x.reshaped({-1}).at(1), NAN);
            return reduced(x, kind, 1);
          },
          2e-5);
    }
  }
}

TEST_P(TensorMath, CopiesRoundToNearestEven) {
  const std::vector<float> values{1 + 0x1p-8f, 1 + 0x3p-8f, 1 + 0x1.01p-8f, -1 - 0x1.01p-8f};
  EXPECT_EQ(contiguous(Tensor::from_floats(device(), {4}, values), DType::bf16).to_floats(),
            (std::vector<float>{1, 1 + 0x1p-6f, 1 + 0x1p-7f, -1 - 0x1p-7f}));
}

TEST_P(TensorMath, EigenvectorsDiagonalizeInFallingOrderAtAnyScale) {
  for (const float scale : {1e-12f, 1.0f, 1e12f}) {
    const Tensor x = random_tensor(device(), {3, 9, 20}, 1);
    const Tensor s = product(x, x.transposed());
    const Tensor q = empty_like(s);
    eigenvectors_into(q, product(x, x.transposed(), {.alpha = scale * scale}), "test");
    EXPECT_TRUE(is_close(product(q.transposed(), q).to_floats(), identities(3, 9), 1e-5));

    const Tensor rotated = product(product(q.transposed(), s), q);
    const Tensor only_diagonal = Tensor::zeros(device(), s.shape());
    copy_into(diagonal(only_diagonal), diagonal(rotated));
    EXPECT_TRUE(is_close(rotated.to_floats(), only_diagonal.to_floats(), 1e-5));
    const std::vector<float> values = diagonal(rotated).at(2).to_floats();
    EXPECT_TRUE(std::is_sorted(values.rbegin(), values.rend()));
  }
}

TEST_P(TensorMath, TheEigenbasisOfZeroIsTheIdentity) {
  const Tensor q = Tensor::empty(device(), {2, 5, 5});
  eigenvectors_into(q, Tensor::zeros(device(), q.shape()), "test");
  multiply_into(q, q, q);  // signs are free
  EXPECT_EQ(q.to_floats(), identities(2, 5));
}

TEST_P(TensorMath, TheOrthogonalFactorTriangularizesEvenASingularMatrix) {
  const Tensor a = random_tensor(device(), {3, 6, 6}, 1);
  copy_into(a.at(1), a.at(0).at(0));  // rank 1
  fill(a.at(2), 0);
  const Tensor q = empty_like(a);
  orthogonal_factor_into(q, a, "test");
  EXPECT_TRUE(is_close(product(q.transposed(), q).to_floats(), identities(3, 6), 1e-5));
  const std::vector<float> r = product(q.transposed(), a).to_floats();
  for (size_t i = 0; i < r.size(); ++i) {
    if (i / 6 % 6 > i % 6) {
      EXPECT_NEAR(r[i], 0, 1e-5) << i;
    }
  }
}

TEST_P(TensorMath, TheOrthogonalFactorOfATallMatrixSpansItsColumnsInOrder) {
  const Tensor a = random_tensor(device(), {3, 37, 2}, 1);
  fill(a.at(2), 0);
  const Tensor q = empty_like(a);
  orthogonal_factor_into(q, a, "test");
  EXPECT_TRUE(is_close(product(q.transposed(), q).to_floats(), identities(3, 2), 1e-5));
  const Tensor r = product(q.transposed(), a);
  fill(r.sliced(1, 1, 2).sliced(2, 0, 1), 0);  // the entry below the diagonal
  EXPECT_TRUE(is_close(product(q, r).to_floats(), a.to_floats(), 1e-5));
  EXPECT_THROW(orthogonal_factor_into(cloned(q.transposed()), a.transposed(), "test"), std::invalid_argument);
}

TEST_P(TensorMath, AFailedFactorizationKeepsTheOldBasisAndWarns) {
  std::string warning;
  const WarningHandler previous = set_warning_handler([&](const std::string& message) { warning = message; });
  for (const auto factorize : {eigenvectors_into, orthogonal_factor_into}) {
    const Tensor s = Tensor::from_floats(device(), {2, 2, 2}, std::vector<float>{NAN, 1, 1, 2, 3, 0, 0, 1});
    const Tensor q = empty_like(s);
    fill(q, 7);
    warning.clear();
    factorize(q, s, "the caller");
    multiply_into(q, q, q);
    EXPECT_TRUE(is_close(q.to_floats(), {49, 49, 49, 49, 1, 0, 0, 1}, 1e-7));
    EXPECT_TRUE(mentions(warning, {"the caller", "previous basis is kept"}));
  }
  set_warning_handler(previous);
}

TEST_P(TensorMath, TriangularSolvesUndoProducts) {
  const Tensor u = Tensor::from_floats(device(), {2, 3, 3},
                                       std::vector<float>{2, 1, -1, 0, 3, 2, 0, 0, 1, 1, 4, 0, 0, -2, 1, 0, 0, 5});
  const Tensor wide = random_tensor(device(), {2, 3, 5}, 1);
  const Tensor left = product(u.transposed(), wide);
  solve_triangular(left, u, Side::left);
  EXPECT_TRUE(is_close(left.to_floats(), wide.to_floats(), 1e-5));

  const Tensor right = product(wide.transposed(), u);
  solve_triangular(right, u, Side::right);
  EXPECT_TRUE(is_close(right.to_floats(), wide.transposed().to_floats(), 1e-5));
}

LATHE_ON_EVERY_DEVICE(TensorMath);

}  // namespace
}  // namespace lathe
