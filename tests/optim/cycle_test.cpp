// What matrix rules say about their own cost, against what they do.
#include <gtest/gtest.h>

#include "optim/matrix_rule.h"
#include "runtime/device.h"
#include "tests/support/optimizer_rig.h"

namespace lathe {
namespace {

const ParamInfo kWide{.name = "w", .shape = {6, 10}};

const MatrixRule& matrix_rule(const OptimizerConfig& config) {
  return dynamic_cast<const MatrixRule&>(*config.main.rule);
}

TEST(Cycle, NamesAStepThatChangesThePreconditionerAndOneThatDoesNot) {
  struct Case {
    const char* config;
    const char* slot;
    int64_t period;
  };
  for (const auto& [config, slot, period] :
       {Case{"{name: soap}", "QL", 10}, Case{"{name: soap, variant: levanter, precondition_frequency: 2}", "QL", 2},
        Case{"{name: kron}", "QL", 20}, Case{"{name: kron, update_prob_flat_start: 0, update_prob: 0.3}", "QL", 4},
        Case{"{name: kron, update_prob_flat_start: 1e12}", "QL", 20}, Case{"{name: fira}", "P", 200},
        Case{"{name: shampoo}", "PL", 10}, Case{"{name: kl_shampoo}", "QL", 10}, Case{"{name: kl_soap}", "QL", 10},
        Case{"{name: splus}", "QL", 100}}) {
    OptimizerRig rig(open_device(DeviceKind::cpu), config, {kWide});
    const Cycle cycle = matrix_rule(rig.optimizer->config()).cycle();
    EXPECT_EQ(cycle.period, period) << config;
    const std::vector<float> first = rig.run(1).slot("w", slot);
    rig.optimizer->set_steps_taken(cycle.heavy_step - 1);
    const std::vector<float> heavy = rig.run(1).slot("w", slot);
    EXPECT_NE(heavy, first) << config;
    EXPECT_EQ(rig.run(1).slot("w", slot), heavy) << config;
  }
}

TEST(ProductFlops, CountEachMatmulOnceAndASymmetricOneHalf) {
  const auto flops = [](const char* config) {
    return matrix_rule(parse_optimizer_config(config)).product_flops(kWide).every_step;
  };
  EXPECT_EQ(flops("{name: muon, ns_steps: 1}"), 6 * 6 * 10 + 6 * 6 * 6 + 2 * 6 * 6 * 10);
  EXPECT_EQ(flops("{name: galore, rank: 2}"), 2 * (2 * 2 * 6 * 10));
  EXPECT_EQ(flops("{name: soap, max_precond_dim: 6, block_size: 4}"), (2 + 2 + 1) * (4 * 4 + 2 * 2) * 10);
  EXPECT_EQ(flops("{name: shampoo}"), (2 + 1) * (6 * 6 * 10 + 10 * 10 * 6));
  EXPECT_EQ(flops("{name: kl_soap}"), (2 + 2 + 2 + 1) * 6 * 6 * 10 + (2 + 2 + 1) * 10 * 10 * 6);
  EXPECT_EQ(flops("{name: splus, max_precond_dim: 6}"), (2 + 2 + 1) * 6 * 6 * 10);
}

}  // namespace
}  // namespace lathe
