// The cast against PyTorch's (bench/fp8_fixture.py), and each matmul's blocks against the definition.
#include "runtime/fp8.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/io/safetensors.h"
#include "runtime/ops/experts.h"
#include "runtime/tensor_math.h"
#include "tests/support/compare.h"
#include "tests/support/devices.h"
#include "tests/support/paths.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

std::vector<uint8_t> bytes_of(const Tensor& x) {
  std::vector<uint8_t> bytes(x.bytes());
  x.device().download(bytes.data(), x.raw(), x.bytes());
  return bytes;
}

bool is_same(float a, float b) { return bits_of(a) == bits_of(b) || (std::isnan(a) && std::isnan(b)); }

// A factor [lines, depth] on the reference device, rounded in blocks of height x 128.
Tensor by_definition(const Tensor& factor, int64_t height) {
  const Tensor result = cloned(factor);
  for (int64_t top = 0; top < result.size(0); top += height) {
    for (int64_t left = 0; left < result.size(1); left += 128) {
      const Tensor block = result.sliced(0, top, std::min(top + height, result.size(0)))
                               .sliced(1, left, std::min(left + 128, result.size(1)));
      const float largest = reduced(block, Reduction::max_abs, 0, 1).item();
      int scale = -54;
      while (largest > std::ldexp(448.0f, scale)) ++scale;
      std::vector<float> values = block.to_floats();
      for (float& x : values) {
        const int step = std::max(std::ilogb(x), scale - 6) - 3;
        x = std::ldexp(std::nearbyint(std::ldexp(x, -step)), step);
      }
      copy_into(block, Tensor::from_floats(factor.device(), block.shape(), values));
    }
  }
  return result;
}

class Fp8 : public DeviceTest {
 protected:
  // Whether `got` is the recorded cast `name`. Squares are recorded once, for both factors.
  testing::AssertionResult matches(const Fp8Factor& got, const std::string& name, bool by_columns) const {
    const bool in_squares = name == "squares";
    const Tensor recorded = file.read(name + ".codes", reference());
    const Tensor recorded_scales = file.read(name + ".scales", reference());
    const std::vector<float> values = file.read("values", reference()).to_floats();
    const std::vector<uint8_t> codes = bytes_of(got.codes);
    const std::vector<float> scales = got.scales.to_floats();
    const std::vector<float> rounded = got.rounded.to_floats();
    const int64_t cols = got.rounded.size(1);
    for (int64_t i = 0; i < got.rounded.numel(); ++i) {
      const int64_t line = by_columns ? i % cols : i / cols;
      const int64_t at = by_columns ? i / cols : i % cols;
      const int64_t r = in_squares ? i / cols : line;  // in the record
      const int64_t c = in_squares ? i % cols : at;
      const float code = values[recorded.data<uint8_t>()[r * recorded.size(1) + c]];
      const float scale = recorded_scales.data<float>()[(in_squares ? r / 128 : r) * recorded_scales.size(1) + c / 128];
      const int64_t pitch = got.scales.size(1);
      if (!is_same(values[codes[line * got.codes.size(1) + at]], code) || !is_same(rounded[i], code * scale) ||
          !is_same(scales[in_squares ? line / 128 * pitch + at / 128 : at / 128 * pitch + line], scale)) {
        return testing::AssertionFailure() << name << " differ in line " << line << " at " << at;
      }
    }
    return testing::AssertionSuccess();
  }

  // Factors a [m, k] and b [n, k] whose product shows their blocks. Every third line has one huge element, which meets
  // only zeros, and leaves few bits for the rest of its block.
  static std::pair<Tensor, Tensor> telling_factors(int64_t m, int64_t n, int64_t k) {
    const auto factor = [&](int64_t lines, int64_t huge) {
      std::vector<float> values = random_floats(lines * k, 1 + huge);
      for (int64_t line = 0; line < lines; ++line) {
        values[line * k + huge] = line % 3 == 0 ? 0x1p17f : 0;
        values[line * k + 1 - huge] = 0;
      }
      return Tensor::from_floats(reference(), {lines, k}, values, DType::bf16);
    };
    return {factor(m, 0), factor(n, 1)};
  }

  static Tensor here(const Tensor& x) { return Tensor::from_floats(device(), x.shape(), x.to_floats(), x.dtype()); }

  // a b' + addend, with b in blocks `b_height` high.
  static std::vector<float> expected(const Tensor& a, const Tensor& b, int64_t b_height, float addend = 0) {
    const Tensor out = Tensor::empty(reference(), {a.size(0), b.size(0)});
    fill(out, addend);
    matmul_into(out, by_definition(a, 1), by_definition(b, b_height).transposed(), {.beta = 1});
    return out.to_floats();
  }

  static Tensor filled(const Shape& shape, float value, DType type = DType::bf16) {
    Tensor x = Tensor::empty(device(), shape, type);
    fill(x, value);
    return x;
  }

  static constexpr double kTolerance = 4e-3;
  SafetensorsFile file{source_dir() / "tests/data_files/fp8/casts.safetensors"};
};

TEST_P(Fp8, CodesAndScalesArePyTorchsBitForBit) {
  const Tensor aligned = file.read("x", device());
  const Tensor shifted =
      Tensor::empty(device(), {aligned.size(0), aligned.size(1) + 1}, DType::bf16).sliced(1, 1, aligned.size(1) + 1);
  copy_into(shifted, aligned);
  for (const Tensor& x : {aligned, shifted}) {
    for (const bool in_squares : {false, true}) {
      Fp8Cast cast{.x = x,
                   .in_squares = in_squares,
                   .rows = empty_fp8_codes(device(), x.size(0), x.size(1), in_squares),
                   .columns = empty_fp8_codes(device(), x.size(1), x.size(0), in_squares)};
      cast.rows.rounded = empty_like(x);
      cast.columns.rounded = empty_like(x);
      device().fp8_cast(cast);
      EXPECT_TRUE(matches(cast.rows, in_squares ? "squares" : "rows", false));
      EXPECT_TRUE(matches(cast.columns, in_squares ? "squares" : "columns", true));
    }
  }
}

// The second size needs padding on a GPU.
TEST_P(Fp8, ALinearLayersMatmulsRoundInTheirOwnBlocks) {
  for (const auto [m, n, k] : {std::array<int64_t, 3>{16, 144, 160}, {5, 131, 133}}) {
    const auto [a, b] = telling_factors(m, n, k);
    const Tensor y = filled({m, n}, NAN);
    device().fp8_linear(y, here(a), here(b), filled({n}, 2));
    EXPECT_TRUE(is_close(y.to_floats(), expected(a, b, 128, 2), kTolerance));

    const Tensor dx = filled({m, n}, NAN);
    device().fp8_linear_backward({.dx = dx, .dy = here(a), .weight = here(b.transposed())});
    EXPECT_TRUE(is_close(dx.to_floats(), expected(a, b, 128), kTolerance));

    for (const bool accumulate : {false, true}) {
      const GradientTarget dweight{filled({m, n}, accumulate ? 3 : NAN, DType::f32), accumulate};
      device().fp8_linear_backward({.dweight = dweight, .dy = here(a.transposed()), .x = here(b.transposed())});
      EXPECT_TRUE(is_close(dweight.tensor.to_floats(), expected(a, b, 1, accumulate ? 3 : 0), kTolerance));
    }
  }
}

TEST_P(Fp8, EachExpertHasBlocksOfItsOwn) {
  const auto products = [](const std::vector<int32_t>& starts) {
    const int64_t count = std::ssize(starts);
    return ExpertProducts{count - 1, 0, Tensor::from_ints(device(), {count}, starts), true};
  };
  // The second expert's matrix has no huge element.
  const auto [x, first] = telling_factors(16, 24, 136);
  const Tensor stack = random_tensor(reference(), {2, 24, 136}, 5, DType::bf16);
  fill(stack.sliced(2, 0, 2), 0);
  copy_into(stack.at(0), first);
  const Tensor y = filled({16, 24}, NAN);
  const Tensor dx = filled({16, 24}, NAN);
  products({0, 7, 16}).forward(y, here(x), here(stack));
  products({0, 7, 16}).input_gradient(dx, here(x), here(stack.transposed()));
  for (const Tensor& got : {y, dx}) {
    EXPECT_TRUE(is_close(got.sliced(0, 0, 7).to_floats(), expected(x.sliced(0, 0, 7), stack.at(0), 128), kTolerance));
    EXPECT_TRUE(is_close(got.sliced(0, 7, 16).to_floats(), expected(x.sliced(0, 7, 16), stack.at(1), 128), kTolerance));
  }

  const auto [a, b] = telling_factors(8, 16, 270);
  const std::vector<int32_t> starts{0, 5, 5, 140, 270};
  const Tensor dstack = filled({4, 8, 16}, NAN, DType::f32);
  products(starts).weight_gradient({dstack}, here(a.transposed()), here(b.transposed()));
  for (const int e : {0, 2, 3}) {
    const auto tokens = [&](const Tensor& factor) { return factor.sliced(1, starts[e], starts[e + 1]); };
    EXPECT_TRUE(is_close(dstack.at(e).to_floats(), expected(tokens(a), tokens(b), 1), kTolerance)) << e;
  }
}

LATHE_ON_EVERY_DEVICE(Fp8);

}  // namespace
}  // namespace lathe
