// Keys that follow a schedule, against the maths done in doubles.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>

#include "runtime/config/yaml.h"
#include "runtime/device.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"

namespace lathe {
namespace {

Device& cpu() { return open_device(DeviceKind::cpu); }

const ParamInfo kOneWeight{.name = "w", .shape = {1, 1}, .init = {.mean = 1}};

std::string written_back(const std::string& yaml, int64_t run_steps) {
  Section keys(parse_yaml(yaml, "test"), "optimizer");
  read_optimizer_config(keys, run_steps);
  return to_yaml(keys.resolved(), true);
}

TEST(KeySchedule, AdamWFollowsItsLinesAndCorrectsByTheProductOfItsBetas) {
  OptimizerRig rig(cpu(),
                   "{lr: 0.1, beta1: {from: 0.5, to: 0.8, steps: 4}, beta2: {from: 0.9, to: 0.6, steps: 3}, "
                   "eps: {from: 1, to: 0.5, steps: 2}, weight_decay: {from: 0, to: 0.4, steps: 5}}",
                   {kOneWeight});
  const double beta1[] = {0.5, 0.6, 0.7, 0.8, 0.8, 0.8};
  const double beta2[] = {0.9, 0.75, 0.6, 0.6, 0.6, 0.6};
  const double decay[] = {0, 0.1, 0.2, 0.3, 0.4, 0.4};
  double p = 1, m = 0, v = 0, product1 = 1, product2 = 1;
  for (int i = 0; i < 6; ++i) {
    const double g = random_gradients()(kOneWeight, i + 1, {})[0];
    m = beta1[i] * m + (1 - beta1[i]) * g;
    v = beta2[i] * v + (1 - beta2[i]) * g * g;
    product1 *= beta1[i];
    product2 *= beta2[i];
    p -= 0.1 * (m / (1 - product1) / (std::sqrt(v / (1 - product2)) + (i == 0 ? 1 : 0.5)) + decay[i] * p);
    EXPECT_NEAR(rig.run(1).values()[0], p, 1e-6) << "step " << i + 1;
  }
}

// With the right corrections, Adam's direction for a constant gradient is its sign at every step.
TEST(KeySchedule, BiasCorrectionsStayRightInEveryFormOfAdam) {
  for (const auto& [rule, idle_steps] :
       {std::pair{"rmsprop", 0}, {"adam_mini", 0}, {"soap", 1}, {"galore, alpha: 1, fallback: {name: sgd}", 0}}) {
    OptimizerRig rig(cpu(),
                     fmt::format("{{name: {}, lr: 1, weight_decay: 0, beta1: {{from: 0.2, to: 0.9, steps: 4}}, "
                                 "beta2: {{from: 0.99, to: 0.5, steps: 5}}}}",
                                 rule),
                     {kOneWeight});
    rig.run(7, [](const auto&... /*unused*/) { return std::vector{3.0f}; });
    EXPECT_NEAR(rig.values()[0], 1 - 7 + idle_steps, 1e-4) << rule;
  }
}

TEST(KeySchedule, TheFallbackInheritsTheDecaysScheduleWhileGroupsKeepTheirOwn) {
  const auto ones = [](const char* name, Role role) {
    return ParamInfo{.name = name, .shape = {1, 1}, .role = role, .init = {.mean = 1}};
  };
  OptimizerRig rig(
      cpu(),
      "{name: muon, lr: 1, weight_decay: {from: 0.25, to: 0.5, steps: 2}, fallback: {lr: 1}, "
      "groups: [{match: own, weight_decay: 0.75}]}",
      {ones("matrix", Role::mlp), ones("head", Role::head), ones("own", Role::mlp), ones("n", Role::norm)});
  EXPECT_EQ(rig.run(2, random_gradients(0)).values(), (std::vector{0.375f, 0.375f, 0.0625f, 1.0f}));
}

// SOAP's shampoo_beta follows beta2, and the fallback's decay follows the main rule's.
TEST(KeySchedule, IsWrittenBackSoThatItGivesTheSameRun) {
  const char* config =
      "{{name: soap, precondition_frequency: 2, beta2: {{from: 0.5, to: 0.9, {0}}}, fallback_roles: [embedding], "
      "weight_decay: {{from: 0, to: 1, {0}}}}}";
  const std::string written = written_back(fmt::format(fmt::runtime(config), "fraction: 0.25"), 20);
  EXPECT_TRUE(same_bits(OptimizerRig(cpu(), written).run(8).values(),
                        OptimizerRig(cpu(), fmt::format(fmt::runtime(config), "steps: 5")).run(8).values()))
      << written;
}

TEST(KeySchedule, MistakesNameTheirKey) {
  for (const auto& [keys, named] : std::vector<std::pair<std::string, std::string>>{
           {"beta1: {from: 0.5, to: 1, steps: 9}", "optimizer.beta1.to"},
           {"eps: {from: 1e-60, to: 1, steps: 9}", "optimizer.eps.from"},
           {"beta1: {from: 0.5, steps: 9}", "optimizer.beta1"},
           {"beta1: {from: 0.5, to: 0.9}", "optimizer.beta1"},
           {"beta1: {from: 0.5, to: 0.9, step: 9}", "optimizer.beta1.step"},
           {"beta1: {from: 0.5, to: 0.9, steps: 1}", "optimizer.beta1.steps"},
           {"beta1: {from: 0.5, to: 0.9, steps: 9, fraction: 0.5}", "optimizer.beta1.fraction"},
           {"beta1: {from: 0.5, to: 0.9, fraction: 0.5}", "optimizer.beta1.fraction"},  // of an unknown length
           {"lr: {from: 1, to: 0, steps: 9}", "optimizer.lr"},
           {"name: lamb, trust_max: {from: .inf, to: 1, steps: 9}", "optimizer.trust_max"},
           {"name: lamb, trust_min: {from: 0, to: 5, steps: 9}, trust_max: 4", "optimizer.trust_min"},
           {"name: galore, rank: {from: 2, to: 4, steps: 3}", "optimizer.rank"},
           {"name: kron, update_prob: {from: 1, to: 0.1, steps: 9}", "optimizer.update_prob"},
           {"name: muon, fallback: {name: sgd, momentum: {from: 0, to: 0.9, steps: 9}}",
            "optimizer.fallback.momentum"}}) {
    const std::string yaml = "{" + keys + "}";
    EXPECT_TRUE(mentions(input_error_of([&] { OptimizerRig(cpu(), yaml); }), {named})) << yaml;
  }
}

}  // namespace
}  // namespace lathe
