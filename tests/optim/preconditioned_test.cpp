// What the recorded cases leave out of Shampoo and its relatives, and the key `guards`. On diagonal gradients the
// statistics are diagonal too, so the expected steps can be worked out by hand.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>

#include "runtime/device.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

using Matrices = std::vector<std::vector<float>>;

// A matrix that started as zeros, or a slot of it, after a step for each gradient at lr 1 without decay.
std::vector<float> trained(const std::string& keys, const Shape& shape, const Matrices& gradients,
                           const std::string& slot = "") {
  OptimizerRig rig(open_device(DeviceKind::cpu), fmt::format("{{lr: 1, weight_decay: 0, name: {}}}", keys),
                   {{.name = "w", .shape = shape}});
  rig.run(std::ssize(gradients), [&](const ParamInfo&, int64_t step, const auto&) { return gradients.at(step - 1); });
  return slot.empty() ? rig.values() : rig.slot("w", slot);
}

// What the last of those steps subtracted.
std::vector<float> last_direction(const std::string& keys, const Shape& shape, const Matrices& gradients) {
  const Matrices earlier(gradients.begin(), gradients.end() - 1);
  return difference(trained(keys, shape, earlier), trained(keys, shape, gradients));
}

// L = R = G^2, so L^(-1/4) G R^(-1/4) is the sign of G.
TEST(Shampoo, GivesTheSignOfADiagonalGradientTheNormOfItsGraft) {
  const auto direction = [](const std::string& graft) {
    return last_direction("shampoo, precondition_frequency: 1, graft_type: " + graft, {2, 2}, {{3, 0, 0, -4}});
  };
  const float length = 5 / std::sqrt(2.0f);
  EXPECT_TRUE(is_close(direction("none"), {1, 0, 0, -1}, 1e-5));
  EXPECT_TRUE(is_close(direction("sgd"), {length, 0, 0, -length}, 1e-5));
}

// The corrected average of a constant is that constant, whatever the betas were.
TEST(Shampoo, CorrectsItsStatisticsUnderAMovingBeta) {
  for (const std::string key : {"beta2", "shampoo_beta"}) {
    const std::string keys =
        "shampoo, graft_type: none, precondition_frequency: 3, " + key + ": {from: 0.1, to: 0.95, steps: 3}";
    EXPECT_TRUE(is_close(last_direction(keys, {1, 1}, {{7}, {7}, {7}}), {1}, 1e-5)) << key;
  }
}

// Such a direction is mostly rounding noise, but its norm is still the momentum's.
TEST(Shampoo, KeepsTheGraftsNormOnAGradientOfRankOne) {
  const std::vector<float> gradient{1, 2, 3, 2, 4, 6, -1, -2, -3};
  const std::string keys = "shampoo, graft_type: sgd, precondition_frequency: 2";
  EXPECT_NEAR(norm_of(last_direction(keys, {3, 3}, Matrices(3, gradient))), std::sqrt(6 * 14), 1e-4);
}

// Columns [4, 7) of a 3 x 7 matrix are what blocks of 4 leave.
std::vector<float> right_edge(const std::vector<float>& matrix) {
  std::vector<float> edge;
  for (size_t i = 0; i < matrix.size(); ++i) {
    if (i % 7 >= 4) edge.push_back(matrix[i]);
  }
  return edge;
}

TEST(KlRules, TreatAnUnevenBlockAsAMatrixOfItsOwn) {
  Matrices whole;
  Matrices edges;
  for (int step = 0; step < 7; ++step) {
    whole.push_back(random_floats(21, step));
    edges.push_back(right_edge(whole.back()));
  }
  for (const std::string rule : {"kl_shampoo", "kl_soap"}) {
    const std::string keys = rule + ", block_size: 4, precondition_frequency: 2";
    EXPECT_TRUE(is_close(right_edge(trained(keys, {3, 7}, whole)), trained(keys, {3, 3}, edges), 1e-5)) << rule;
  }
}

TEST(KlRules, FloorTheEigenvaluesOfAnIdleMatrixByEachSidesLength) {
  const Matrices idle(5, std::vector<float>(40));
  EXPECT_TRUE(is_close(trained("kl_shampoo, beta2: 0.1", {2, 20}, idle, "l"), std::vector(2, 1 / 100.0f), 1e-6));
  EXPECT_TRUE(is_close(trained("kl_shampoo, beta2: 0.1", {2, 20}, idle, "r"), std::vector(20, 1 / 400.0f), 1e-6));
}

TEST(Guards, ClampARotatedStepUnlessTurnedOff) {
  struct Case {
    std::string keys;
    Matrices gradients;
    float published;
  };
  // With beta2 = 0, v forgets the spike at once while m does not. KL-Shampoo divides by init_factor at first.
  for (const auto& [keys, gradients, published] :
       {Case{"soap, beta1: 0.5, beta2: 0", {{1}, {1000}, {2}}, (250 + 1) / (1 - 0.25f) / 2},
        Case{"kl_soap, beta1: 0.5, beta2: 0", {{1}, {1000}, {2}}, (250 + 1) / 2.0f},
        Case{"kl_shampoo, beta1: 0.5, init_factor: 0.25", {{1}, {1000}}, 500 / 0.25f}}) {
    EXPECT_TRUE(is_close(last_direction(keys, {1, 1}, gradients), {10}, 1e-5)) << keys;
    EXPECT_TRUE(is_close(last_direction(keys + ", guards: false", {1, 1}, gradients), {published}, 1e-5)) << keys;
  }
}

// Without a gradient, a fit multiplies each factor by 1 + precond_lr. Their product passes 1e4 at the 49th.
TEST(Guards, StopKronsIdleFactorsUnlessTurnedOff) {
  const Matrices idle(80, {0});
  EXPECT_NEAR(trained("kron", {1, 1}, idle, "QL")[0] / std::pow(1.1, 49), 1, 1e-4);
  EXPECT_NEAR(trained("kron, guards: false", {1, 1}, idle, "QL")[0] / std::pow(1.1, 80), 1, 1e-4);
}

}  // namespace
}  // namespace lathe
