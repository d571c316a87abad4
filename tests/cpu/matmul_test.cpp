// The tiled matmul at sizes that cross its tiles, with each library.
#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/matmul/tile.h"
#include "runtime/tensor_math.h"
#include "tests/cpu/variants.h"
#include "tests/support/grouped_products.h"
#include "tests/support/random_tensor.h"

namespace lathe::cpu {
namespace {

struct Size {
  int64_t m;
  int64_t n;
  int64_t k;
};

// Ragged tiles in both directions, several panels, a split depth, a pitch that is copied, and single rows and columns.
constexpr Size kSizes[] = {{530, 401, 5}, {101, 99, 270}, {19, 21, 1555}, {97, 256, 9}, {1, 400, 33}, {37, 1, 1}};

enum class Extra : uint8_t { none, accumulate, addend_and_bias };

struct Matmul {
  Size size;
  bool a_transposed = false;
  bool b_transposed = false;
  Extra extra = Extra::none;
  DType in = DType::f32;
  DType out = DType::f32;

  // The output lies between two columns that must survive, and are part of the result.
  std::vector<float> on(Device& device) const {
    const auto [m, n, k] = size;
    const auto factor = [&](int64_t rows, int64_t cols, bool transposed, uint64_t seed) {
      return transposed ? random_tensor(device, {cols, rows}, seed, in).transposed()
                        : random_tensor(device, {rows, cols}, seed, in);
    };
    const Tensor frame = random_tensor(device, {m, n + 2}, 1, out);
    const Tensor target = frame.sliced(1, 1, n + 1);
    MatmulOptions options{.alpha = 0.25f, .beta = extra == Extra::none ? 0 : -1.5f};
    if (extra != Extra::accumulate) fill(target, NAN);
    if (extra == Extra::addend_and_bias) {
      options.addend = random_tensor(device, frame.shape(), 2, out).sliced(1, 1, n + 1);
      options.bias = random_tensor(device, {n}, 3, out);
    }
    matmul_into(target, factor(m, k, a_transposed, 4), factor(k, n, b_transposed, 5), options);
    return frame.to_floats();
  }
};

Device& reference() { return open_device(DeviceKind::reference); }
double tolerance(DType type) { return type == DType::f32 ? 1e-5 : 4e-3; }

// Gram matrices G = X X' of a batch, then G G - 2 G: the two symmetric matmuls of a Newton-Schulz step.
std::vector<float> symmetric_matmuls(const Tensor& x) {
  const Tensor gram = product(x, x.transposed(), {.alpha = 0.01f, .symmetric = true});
  const Tensor result = product(gram, gram, {.beta = -2, .addend = gram, .symmetric = true});
  EXPECT_TRUE(same_bits(cloned(result.transposed()).to_floats(), result.to_floats()));
  return result.to_floats();
}

// Zeros the other triangle of each matrix.
Tensor triangular(Device& device, int64_t side, Triangle triangle, bool transposed, uint64_t seed) {
  std::vector<float> values = random_tensor(device, {2, side, side}, seed).to_floats();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t above = (i % side - i / side % side) * (transposed ? -1 : 1);
    if ((triangle == Triangle::upper && above < 0) || (triangle == Triangle::lower && above > 0)) values[i] = 0;
  }
  const Tensor stored = Tensor::from_floats(device, {2, side, side}, values);
  return transposed ? stored.transposed() : stored;
}

class CpuMatmul : public testing::TestWithParam<GemmLibrary> {
 protected:
  void SetUp() override {
    device.allocator().disable_caching();  // so that a memory checker sees each tensor's bounds
    if (GetParam() != GemmLibrary::cblas && GetParam() != GemmLibrary::builtin && !has_onednn()) {
      GTEST_SKIP() << "this build has no oneDNN";
    }
  }

  void expect_match(const Matmul& p) {
    EXPECT_TRUE(is_close(p.on(device), p.on(reference()), tolerance(p.out)))
        << p.size.m << " x " << p.size.n << " x " << p.size.k << ", transposed " << p.a_transposed << p.b_transposed
        << ", extra " << static_cast<int>(p.extra) << ", " << name_of(p.in) << " into " << name_of(p.out);
  }

  CpuDevice device{GetParam()};
};

TEST_P(CpuMatmul, MatchesThePlainLoopInEveryOrientation) {
  for (const Size size : kSizes) {
    for (const bool a_transposed : {false, true}) {
      for (const bool b_transposed : {false, true}) expect_match({size, a_transposed, b_transposed});
    }
  }
}

TEST_P(CpuMatmul, AGroupHasTheSameBitsAmongOthersAndAlone) {
  for (const DType type : {DType::f32, DType::bf16}) {
    EXPECT_TRUE(groups_are_independent(device, type, {0, 1, 4, 4, 305, 306, 340, 342, 471}, 301, 275));
    EXPECT_TRUE(groups_are_independent(device, type, {0, 1, 4, 4, 35, 36}, 13, 10));
  }
}

TEST_P(CpuMatmul, AddsItsOtherTermsOnceInEveryType) {
  for (const Size size : kSizes) {
    expect_match({size, true, false, Extra::accumulate});
    expect_match({size, false, true, Extra::addend_and_bias});
    expect_match({size, true, false, Extra::accumulate, DType::bf16, DType::f32});
    expect_match({size, false, true, Extra::addend_and_bias, DType::bf16, DType::bf16});
  }
}

TEST_P(CpuMatmul, MirrorsSymmetricResults) {
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const Shape& shape : {Shape{5, 200, 9}, Shape{1, 203, 40}, Shape{3, 50, 300}, Shape{2, 1, 3}}) {
      const auto on = [&](Device& where) { return symmetric_matmuls(random_tensor(where, shape, 1, type)); };
      EXPECT_TRUE(is_close(on(device), on(reference()), 2 * tolerance(type))) << to_string(shape);
    }
  }
}

TEST_P(CpuMatmul, SkipsOnlyTheZerosOfTriangularFactors) {
  constexpr int64_t kSide = 403;  // two chunks of the depth
  for (const Triangle a_triangle : {Triangle::both, Triangle::upper, Triangle::lower}) {
    for (const Triangle b_triangle : {Triangle::both, Triangle::upper, Triangle::lower}) {
      const Tensor a = triangular(device, kSide, a_triangle, b_triangle == Triangle::upper, 1);
      const Tensor b = triangular(device, kSide, b_triangle, a_triangle == Triangle::lower, 2);
      MatmulOptions options{.alpha = -1, .beta = 2, .addend = random_tensor(device, a.shape(), 3)};
      const std::vector<float> dense = product(a, b, options).to_floats();
      options.a_triangle = a_triangle;
      options.b_triangle = b_triangle;
      EXPECT_TRUE(is_close(product(a, b, options).to_floats(), dense, 1e-5));
    }
  }
}

TEST_P(CpuMatmul, FusesTheActivationIntoEveryTile) {
  for (const Activation activation : {Activation::gelu, Activation::swiglu}) {
    const auto on = [&](Device& where) {
      const auto [tokens, width, dim] = Size{530, 401, 7};
      const int64_t wide = activation == Activation::swiglu ? 2 * width : width;
      const Tensor y = Tensor::empty(where, {tokens, width});
      const Tensor h = Tensor::empty(where, {tokens, wide});
      where.activated_linear({y, h, random_tensor(where, {tokens, dim}, 1), random_tensor(where, {wide, dim}, 2),
                              random_tensor(where, {wide}, 3), activation});
      const std::vector<float> forward = y.to_floats();
      const SummedGradient dh = where.activated_linear_backward(
          {h, y, random_tensor(where, {tokens, dim}, 4), random_tensor(where, {dim, width}, 5), activation});
      return std::pair{forward, dh.values.to_floats()};
    };
    const auto [y, dh] = on(device);
    const auto [expected_y, expected_dh] = on(reference());
    EXPECT_TRUE(is_close(y, expected_y, 1e-5));
    EXPECT_TRUE(is_close(dh, expected_dh, 1e-5));
  }
}

TEST_P(CpuMatmul, GivesTheSameBitsOnAnyThreads) {
  for (const Size size : {Size{530, 401, 300}, Size{130, 140, 2100}}) {
    expect_same_bits_on_any_threads([&] { return Matmul{size, true, false, Extra::accumulate}.on(device); });
  }
  expect_same_bits_on_any_threads([&] { return symmetric_matmuls(random_tensor(device, {2, 400, 300}, 1)); });
}

TEST_P(CpuMatmul, GivesAMatrixTheSameBitsInAnyBatch) {
  const Tensor a = random_tensor(device, {5, 200, 1100}, 1);
  const Tensor b = random_tensor(device, {5, 1100, 150}, 2);
  EXPECT_TRUE(same_bits(product(a, b).at(3).to_floats(), product(a.at(3), b.at(3)).to_floats()));
}

constexpr std::array kLibraryNames{"onednn", "cblas", "builtin", "onednn_primitive"};
INSTANTIATE_TEST_SUITE_P(, CpuMatmul,
                         testing::Values(GemmLibrary::onednn, GemmLibrary::cblas, GemmLibrary::builtin,
                                         GemmLibrary::onednn_primitive),
                         [](const testing::TestParamInfo<GemmLibrary>& library) {
                           return kLibraryNames.at(library.index);
                         });

// On a processor without bf16 instructions the tests above never reach the primitive. In fp32 it runs everywhere,
// through the same code of ours.
TEST(OneDnnPrimitive, TakesTransposedFactorsWithAPitch) {
  if (!has_onednn()) GTEST_SKIP() << "this build has no oneDNN";
  std::array<float, 6> a{1, 2, NAN, 3, 4, NAN};
  std::array<float, 4> sums{};
  const MatmulTile tile{.a = {{a.data(), 3}, true}, .b = {{a.data(), 3}}, .tile = {{0, 2}, {0, 2}}, .depth = {0, 2}};
  ASSERT_TRUE(multiply_with_primitive(tile, {sums.data(), 2}));
  EXPECT_EQ(sums, (std::array<float, 4>{10, 14, 14, 20}));
}

TEST(DefaultGemmLibrary, IsOursOnX86UnlessOneDnnHasAmx) {
  for (const bool with_onednn : {false, true}) {
    EXPECT_EQ(default_gemm_library("AVX2", with_onednn, false), GemmLibrary::builtin);
    EXPECT_EQ(default_gemm_library("AVX-512", with_onednn, false), GemmLibrary::builtin);
  }
  EXPECT_EQ(default_gemm_library("AVX-512", true, true), GemmLibrary::onednn);
  EXPECT_EQ(default_gemm_library("NEON", true, false), GemmLibrary::onednn);
  EXPECT_EQ(default_gemm_library("NEON", false, false), GemmLibrary::cblas);
}

TEST(PackedMatmul, IsRightOnEveryInstructionSetAndForEveryLastRow) {
  CpuDevice device(GemmLibrary::builtin);
  device.allocator().disable_caching();
  on_every_target([&] {
    for (int64_t rows = 97; rows < 97 + kKernelRows; ++rows) {
      for (const bool transposed : {false, true}) {
        const Matmul p{{rows, 109, 390}, transposed, rows % 2 == 0, Extra::addend_and_bias};
        EXPECT_TRUE(is_close(p.on(device), p.on(reference()), 1e-5)) << rows << " rows, transposed " << transposed;
      }
    }
  });
}

// Odd depths end in half a pair. The first two sizes have two chunks of the depth, and the last shares its b.
TEST(PackedMatmul, MultipliesBf16InEveryOrientationWithTheSameBitsAtAnyAddress) {
  CpuDevice device(GemmLibrary::builtin);
  device.allocator().disable_caching();
  for (const Size size : {Size{23, 109, 801}, Size{23, 96, 800}, Size{530, 70, 37}}) {
    for (const int turned : {0, 1, 2, 3}) {
      const Matmul p{size, turned % 2 == 1, turned >= 2, Extra::accumulate, DType::bf16, DType::f32};
      const std::vector<float> expected = p.on(reference());
      on_every_target([&] { EXPECT_TRUE(is_close(p.on(device), expected, 1e-5)) << size.k << ", " << turned; });
      expect_same_bits_on_any_threads([&] { return p.on(device); });
    }
  }
  const Tensor odd = random_tensor(device, {9, 42}, 1, DType::bf16).sliced(1, 1, 41);
  EXPECT_TRUE(same_bits(product(odd, odd.transposed()).to_floats(),
                        product(cloned(odd), cloned(odd).transposed()).to_floats()));
}

TEST(PackedMatmul, CutsTheDepthByShapeAlone) {
  for (const auto [m, n, k] : {Size{256, 768, 50304}, Size{128, 128, 2048}, Size{2048, 384, 1024}}) {
    const Tiling alone = plan_packed_tiling({m, n, k, 1, false, false}, 1);
    const Tiling shared = plan_packed_tiling({m, n, k, 7, false, false}, 64);
    EXPECT_EQ(alone.depth.step, shared.depth.step);
    EXPECT_GT(shared.tile_count(), alone.tile_count());
  }
}

TEST(CpuTiling, ASymmetricResultHasOnlyTheLowerTiles) {
  const Tiling tiling = plan_tiling(768, 768, 3072, true);
  const int64_t side = tiling.rows.count();
  ASSERT_GT(side, 2);
  int64_t index = 0;
  for (int64_t row = 0; row < side; ++row) {
    for (int64_t col = 0; col <= row; ++col, ++index) {
      EXPECT_EQ(tiling.tile(index).rows.first, tiling.rows[row].first);
      EXPECT_EQ(tiling.tile(index).cols.first, tiling.cols[col].first);
    }
  }
  EXPECT_EQ(tiling.tile_count(), index);
}

TEST(CpuTiling, TrainingShapesMakeWorkForManyThreads) {
  for (const auto [m, n, k] : {Size{256, 768, 50304}, Size{384, 384, 2048}, Size{2048, 128, 128}}) {
    const Tiling tiling = plan_tiling(m, n, k, false);
    EXPECT_GE(tiling.tile_count() * tiling.depth.count(), 16) << m << " x " << n << " x " << k;
  }
}

}  // namespace
}  // namespace lathe::cpu
