#include "tests/support/several_passes.h"

#include <gtest/gtest.h>

#include <cmath>

#include "dist/data_parallel.h"
#include "optim/optimizer.h"
#include "runtime/ops/general.h"
#include "runtime/tape.h"

namespace lathe {
namespace {

constexpr int64_t kSize = 4096;

// Micro-batch j of a pass has the gradient j + 1 in every element.
void check_passes(Communicator& world, Device& device, const DistConfig& dist) {
  Weights weights;
  const Param p = weights.resident_block().add({.name = "p", .shape = {kSize}, .role = Role::bias});
  const OptimizerConfig config = parse_optimizer_config("{name: sgd}");
  DataParallel parallel(weights, world, plan_shards(weights.registry(), config, dist, world.size()), device, {});
  Optimizer optimizer(config, weights, 1);
  const auto gradient_after = [&](const std::vector<int64_t>& passes) {
    for (const int64_t micro_batches : passes) {
      parallel.backward(micro_batches, [&](int64_t j) {
        Tape tape(static_cast<float>(j + 1));
        Tensor loss = sum(use(p));
        tape.backward(loss);
        return loss;
      });
    }
    return optimizer.step().grad_norm / std::sqrt(kSize);
  };
  EXPECT_DOUBLE_EQ(gradient_after({5, 1, 2}), 15 + 1 + 3);
  EXPECT_DOUBLE_EQ(gradient_after({}), 0);
  EXPECT_DOUBLE_EQ(gradient_after({1, 4}), 1 + 10);
  EXPECT_DOUBLE_EQ(gradient_after({2}), 3);
}

}  // namespace

void expect_passes_to_add_up(Communicator& world, Device& device) {
  for (int stage = 0; stage <= 3; ++stage) {
    SCOPED_TRACE(stage);
    for (const bool reproducible : {true, false}) {
      check_passes(world, device, {.zero_stage = stage, .shard_size = {}, .reproducible = reproducible});
    }
    if (stage > 0 && world.size() > 2) check_passes(world, device, {.zero_stage = stage, .shard_size = 2});
  }
}

}  // namespace lathe
