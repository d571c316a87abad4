// Sophia's Hessian pass, as a program with its own loop runs it.
#include <gtest/gtest.h>

#include <cmath>

#include "runtime/device.h"
#include "runtime/ops/layers.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

using Floats = std::vector<float>;

Device& cpu() { return open_device(DeviceKind::cpu); }

// For logits W x:  the mean over tokens of q[i] (1 - q[i]) x[j]^2.
Floats gauss_newton_diagonal(const Floats& w, const Floats& x, size_t width) {
  Floats diagonal(w.size());
  const size_t tokens = x.size() / width;
  for (size_t token = 0; token < tokens; ++token) {
    const float* input = &x[token * width];
    Floats q(w.size() / width);
    for (size_t i = 0; i < w.size(); ++i) q[i / width] += w[i] * input[i % width];
    float total = 0;
    for (float& logit : q) total += logit = std::exp(logit);
    for (size_t i = 0; i < w.size(); ++i) {
      const float p = q[i / width] / total;
      diagonal[i] += p * (1 - p) * input[i % width] * input[i % width] / static_cast<float>(tokens);
    }
  }
  return diagonal;
}

// Two micro-batches with the same inputs: shared draws, or squares taken before the sum, would be off by a factor of 2.
TEST(Sophia, ExpectsTheGaussNewtonDiagonal) {
  constexpr int kSteps = 4000;
  Weights weights;
  const Param head = weights.resident_block().add({.name = "w", .shape = {5, 3}, .init = {.std = 0.7f}});
  weights.allocate(cpu());
  weights.initialize(1);
  Optimizer optimizer(parse_optimizer_config("{name: sophia, lr: 0, beta2: 0, hessian_interval: 1}"), weights, 1);
  const Tensor x = random_tensor(cpu(), {1, 6, 3}, 1);
  const Tensor v = optimizer.state().at(1).tensor;
  const Tensor sum = Tensor::zeros(cpu(), v.shape());
  for (int step = 0; step < kSteps; ++step) {
    optimizer.step();
    for (const int64_t first : {0, 6}) {
      Tape tape(0.5f);
      tape.backward(head_losses(x, head, optimizer.label_draws({1, 6}, first), 5, {}).total);
    }
    ASSERT_TRUE(optimizer.update_hessian(12));
    add_into(sum, sum, v);
  }
  scale_into(sum, sum, 1.0f / kSteps);
  // A square's mean over n draws has a relative error of about sqrt(2 / n), which is 2.2%.
  EXPECT_TRUE(is_close(sum.to_floats(), gauss_newton_diagonal(head.value().to_floats(), x.to_floats(), 3), 0.06));
}

class SophiaByHand : public testing::Test {
 protected:
  void give(float gradient) { fill(rig.weights.store().gradient(0).tensor, gradient); }
  bool hessian(float h, int64_t tokens) {
    give(h);
    return optimizer.update_hessian(tokens);
  }

  OptimizerRig rig{cpu(), "{name: sophia, beta2: 0.5, hessian_interval: 2}", {{.name = "w", .shape = {4}}}};
  Optimizer& optimizer = *rig.optimizer;
};

TEST_F(SophiaByHand, ClipsBeforeItSquares) {
  optimizer.step();
  optimizer.step({.grad_clip = 1});
  EXPECT_TRUE(hessian(3, 10));
  EXPECT_TRUE(is_close(rig.slot("w", "v"), Floats(4, 0.5f * 10 * 0.25f), 1e-6));
}

TEST_F(SophiaByHand, KeepsAnEstimateThatIsNotFiniteFromItsState) {
  for (const float bad : {NAN, INFINITY, 1e18f}) {  // the last overflows only with the count of tokens
    optimizer.step();
    optimizer.step();
    EXPECT_FALSE(hessian(bad, 1000));
    EXPECT_EQ(rig.slot("w", "v"), Floats(4));
  }
}

TEST_F(SophiaByHand, InsistsOnOnePassAfterEveryFewUpdates) {
  optimizer.step();
  EXPECT_THROW(optimizer.update_hessian(1), std::invalid_argument);
  optimizer.step();
  EXPECT_THROW(optimizer.step(), std::invalid_argument);
  EXPECT_TRUE(hessian(1, 1));
  give(NAN);
  EXPECT_TRUE(optimizer.step().skipped);
  EXPECT_FALSE(optimizer.wants_hessian()) << "a skipped step leaves the count at 2";
}

}  // namespace
}  // namespace lathe
