// Properties that follow from a rule's equations, on inputs that its recorded cases do not have.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>

#include "optim/matrix_rule.h"
#include "runtime/device.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

// One matrix, which starts at zero and has a learning rate of 1 and no decay.
struct OneMatrix : OptimizerRig {
  OneMatrix(const std::string& keys, const Shape& shape)
      : OptimizerRig(open_device(DeviceKind::cpu), "{lr: 1, weight_decay: 0, name: " + keys + "}",
                     {{.name = "w", .shape = shape}}) {}

  // Takes a step, and returns what it subtracted.
  std::vector<float> direction(const std::vector<float>& gradient) {
    const std::vector<float> before = values();
    step([&](const auto&... /*unused*/) { return gradient; });
    return difference(before, values());
  }
};

TEST(AdEMAMix, KeepsItsSlowMomentumExactUnderLowPrecisionState) {
  OneMatrix matrix("ademamix, state_dtype: int8", {1, 2});
  for (int step = 0; step < 100; ++step) matrix.direction({1, -1e-6f});
  const auto share = static_cast<float>(1 - std::pow(0.9999, 100));
  EXPECT_NEAR(matrix.slot("w", "m_slow")[0] / share, 1, 1e-5);
  EXPECT_NEAR(matrix.slot("w", "m_slow")[1] / share, -1e-6, 1e-11);
}

TEST(AdaMuon, StepsAsFarAsAnOrthogonalMatrixTimesItsScale) {
  const std::vector<float> gradient = random_floats(36, 1);
  EXPECT_NEAR(norm_of(OneMatrix("adamuon", {12, 3}).direction(gradient)), 0.2 * 6, 1e-5);
  EXPECT_NEAR(norm_of(OneMatrix("adamuon, update_scale: keller", {12, 3}).direction(gradient)), 2 * std::sqrt(3), 1e-5);
}

TEST(Dion, ConvergesToTheLeadingSingularVectors) {
  for (const Shape& shape : {Shape{4, 2}, Shape{2, 4}}) {
    std::vector<float> gradient(8);
    gradient[0] = 0.01f;
    gradient[shape[1] + 1] = -5;
    OneMatrix matrix("dion, momentum: 0, rank_fraction: 0.5", shape);
    for (int step = 0; step < 4; ++step) matrix.direction(gradient);
    std::vector<float> expected(8);
    expected[shape[1] + 1] = shape[0] == 4 ? -std::sqrt(2.0f) : -std::sqrt(0.5f);
    EXPECT_TRUE(is_close(matrix.direction(gradient), expected, 1e-4));
    EXPECT_NEAR(matrix.slot("w", "m")[0], 0.05, 1e-3) << "what no step has used is all kept";
  }
}

TEST(Dion, KeepsItsFirstQUntilAGradientComes) {
  OneMatrix matrix("dion", {5, 3});
  matrix.direction(std::vector<float>(15));
  const std::vector<float> first = matrix.slot("w", "Q");
  EXPECT_GT(largest_magnitude(first), 0);
  EXPECT_EQ(largest_magnitude(matrix.direction(std::vector<float>(15))), 0);
  EXPECT_EQ(matrix.slot("w", "Q"), first);
}

// P's columns are orthonormal and Q's are no longer than 1, whatever the rounding noise makes of their directions.
TEST(Dion, BoundsItsStepOnARankOneGradient) {
  OneMatrix matrix("dion", {9, 9});
  for (int step = 0; step < 5; ++step) {
    const double length = norm_of(matrix.direction(std::vector(81, 2.0f)));
    EXPECT_GE(length, 0.999);
    EXPECT_LE(length, 3.001);
  }
}

TEST(Apollo, MiniStepsAlongThePresentGradient) {
  OneMatrix matrix("apollo, rank: 1, scale_type: tensor, scale: 128", {4, 6});
  matrix.direction(random_floats(24, 1));
  std::vector<float> gradient = random_floats(24, 2);
  const std::vector<float> u = matrix.direction(gradient);
  const auto ratio = static_cast<float>(norm_of(u) / norm_of(gradient));
  for (float& g : gradient) g *= ratio;
  EXPECT_GT(ratio, 0);
  EXPECT_TRUE(is_close(u, gradient, 1e-5));
}

// The factors of a rank-1 g^2 are exact, so U = sign(g). r / mean(r) is 1e-56 in the first row, below fp32's range.
TEST(Adafactor, NormalizesRowsOfAnySize) {
  OneMatrix matrix("adafactor, scale_parameter: false", {2, 2});
  EXPECT_TRUE(is_close(matrix.direction({1e-12f, -3e-12f, -1e16f, 3e16f}), {1, -1, -1, 1}, 1e-5));
}

TEST(Adafactor, KeepsOnlyRowsAndColumnsWithoutMomentum) {
  const auto bytes = [](const std::string& keys) {
    int64_t total = 0;
    const OneMatrix matrix(keys, {10, 30});
    for (const StateTensor& state : matrix.optimizer->state()) total += state.tensor.bytes();
    return total;
  };
  EXPECT_EQ(bytes("adafactor, state_dtype: bf16"), 4 * 40);
  EXPECT_EQ(bytes("adafactor, state_dtype: bf16, beta1: 0.9"), 4 * 40 + 2 * 300);
}

TEST(Schedules, MayNotChangeTheStateOfAdafactorOrDion) {
  for (const char* keys :
       {"adafactor, beta1: {from: 0, to: 0.9, steps: 3}", "dion, rank_fraction: {from: 0.5, to: 1, steps: 3}"}) {
    EXPECT_TRUE(mentions(input_error_of([&] { OneMatrix(keys, {4, 4}); }), {"state"})) << keys;
  }
}

TEST(ProductFlops, OfLowRankRulesFollowTheRank) {
  for (const auto& [keys, matmuls] : {std::pair{"dion, rank_fraction: 0.3", 4}, std::pair{"apollo, rank: 2", 1}}) {
    const OptimizerConfig config = parse_optimizer_config(fmt::format("{{name: {}}}", keys));
    const auto& rule = dynamic_cast<const MatrixRule&>(*config.main.rule);
    EXPECT_EQ(rule.product_flops({.name = "w", .shape = {6, 10}}).every_step, matmuls * 2 * 2 * 6 * 10) << keys;
  }
}

}  // namespace
}  // namespace lathe
