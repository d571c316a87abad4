// The optimizer's passes on each device: sizes that span chunks, low-precision state, and bf16 weights.
#include <fmt/core.h>

#include <cmath>
#include <map>

#include "optim/rule.h"
#include "tests/support/compare.h"
#include "tests/support/devices.h"
#include "tests/support/optimizer_rig.h"

namespace lathe {
namespace {

using OptimizerPasses = DeviceTest;

GradientFunction constant_gradient(float value) {
  return [value](const ParamInfo& param, int64_t /*step*/, const auto& /*weights*/) {
    return std::vector(param.numel(), value);
  };
}

double mean_of(const std::vector<float>& values) {
  double sum = 0;
  for (const float x : values) sum += x;
  return sum / static_cast<double>(values.size());
}

// Rows that straddle chunks, heads longer than a chunk, and a size that misaligns whatever follows it.
const std::vector<ParamInfo> kLongParams{
    {.name = "odd", .shape = {3, 7}, .init = {.std = 1}},
    {.name = "query", .shape = {6, 1500}, .role = Role::query, .init = {.std = 1}, .heads = 2},
    {.name = "rows", .shape = {9, 1001}, .init = {.std = 1}},
    {.name = "bias", .shape = {4101}, .role = Role::bias, .init = {.std = 1}}};

TEST_P(OptimizerPasses, MatchTheReferenceForEveryRuleAndStateType) {
  // Eigenbases are not unique, so these rules get only sides whose eigenvalues are distinct. Sophia
  // must meet its Hessian in three steps.
  const std::map<std::string, std::string> limits{
      {"soap", ", max_precond_dim: 3"},   {"splus", ", max_precond_dim: 3"},
      {"kron", ", max_precond_dim: 9"},   {"shampoo", ", max_precond_dim: 6, precondition_frequency: 2"},
      {"kl_shampoo", ", block_size: 2"},  {"kl_soap", ", block_size: 2"},
      {"sophia", ", hessian_interval: 1"}};
  for (const RuleInfo& rule : rule_catalog()) {
    for (const std::string type : {"fp32", "bf16", "int8"}) {
      const std::string limit = limits.contains(rule.name) ? limits.at(rule.name) : "";
      const std::string config = fmt::format("{{name: {}, lr: 0.01, state_dtype: {}{}}}", rule.name, type, limit);
      const std::vector<ParamInfo> params = type == "bf16" ? std::vector{kLongParams[0]} : kLongParams;
      const auto change = [&](Device& on) {
        OptimizerRig rig(on, config, params);
        const std::vector<float> before = rig.values();
        rig.run(2).step(random_gradients(), {.grad_clip = 1, .param_metrics = true});
        return difference(rig.values(), before);
      };
      // A last bit may tip a stochastic rounding or a sign, so single elements may differ.
      const std::vector<float> expected = change(reference());
      EXPECT_LE(norm_of(difference(change(device()), expected)), (type == "fp32" ? 1e-3 : 2e-2) * norm_of(expected))
          << config;
    }
  }
}

TEST_P(OptimizerPasses, SumOverRowsAndHeadsThatSpanChunks) {
  OptimizerRig rig(device(), "{name: adam_mini, beta2: 0}", kLongParams);
  const auto gradient = [](const ParamInfo& param, int64_t /*step*/, const auto& /*weights*/) {
    std::vector<float> values(param.numel());
    for (int64_t i = 0; i < param.numel(); ++i) values[i] = static_cast<float>(int64_t{i / param.cols()} + 1);
    return values;
  };
  const StepResult result = rig.step(gradient);
  EXPECT_TRUE(is_close(rig.slot("rows", "v"), {1, 4, 9, 16, 25, 36, 49, 64, 81}, 1e-6));
  EXPECT_TRUE(is_close(rig.slot("query", "v"), {14 / 3.0f, 77 / 3.0f}, 1e-6));
  const double bias_squares = 4101.0 * 4102 * 8203 / 6;
  EXPECT_NEAR(result.grad_norm, std::sqrt(7 * 14 + 1500 * 91 + 1001 * 285 + bias_squares), 1);
}

TEST_P(OptimizerPasses, ClipByTheGlobalNormBeforeTheRule) {
  const std::vector<ParamInfo> params{{.name = "a", .shape = {3, 3}}, {.name = "b", .shape = {7}}};
  OptimizerRig rig(device(), "{name: sgd, lr: 1, momentum: 0}", params);
  const StepResult result = rig.step(constant_gradient(2), {.lr_factor = 0.5, .grad_clip = 2});
  EXPECT_DOUBLE_EQ(result.grad_norm, 8);
  EXPECT_NEAR(result.clip_factor, 0.25, 1e-6);
  EXPECT_TRUE(is_close(rig.values(), std::vector(16, -0.25f), 1e-6));
  EXPECT_EQ(rig.step(constant_gradient(0.25f), {.grad_clip = 2}).clip_factor, 1);
}

TEST_P(OptimizerPasses, KeepANonFiniteGradientFromWeightsAndState) {
  for (const float bad : {NAN, INFINITY, 1e30f}) {
    OptimizerRig rig(device(), "{name: muon}");
    OptimizerRig untroubled(device(), "{name: muon}");
    const StepResult result = rig.run(1).step([&](const ParamInfo& param, int64_t /*step*/, const auto& /*weights*/) {
      std::vector<float> values(param.numel(), 1);
      if (param.name == "experts") values.back() = bad;
      return values;
    });
    EXPECT_TRUE(result.skipped);
    EXPECT_EQ(result.non_finite_param, "experts");
    EXPECT_TRUE(same_bits(rig.run(1).values(), untroubled.run(2).values()));
  }
}

TEST_P(OptimizerPasses, KeepUpdatesTooSmallForBf16) {
  // Each step is 1/32 of the gap between bf16 values below 1.
  for (const char* config : {"{name: lion, lr: 1.220703125e-4, weight_decay: 0}",
                             "{name: muon, lr: 1.220703125e-4, weight_decay: 1, update_scale: spectral}"}) {
    for (const bool master : {true, false}) {
      const bool decay_only = std::string(config).find("muon") != std::string::npos;
      OptimizerRig rig(device(), config, {{.name = "w", .shape = {2, 2048}, .init = {.mean = 1}}},
                       {DType::bf16, master});
      const double mean = mean_of(rig.run(12, constant_gradient(decay_only ? 0 : 1)).values());
      EXPECT_NEAR(1 - mean, 12 * 0x1p-13, master ? 2e-6 : 1.5e-4) << config;
      if (master) {
        EXPECT_EQ(rig.weights.store().value(0).to_floats()[0], 1) << "the model sees the nearest bf16";
        rig.run(8, constant_gradient(decay_only ? 0 : 1));
        EXPECT_EQ(rig.weights.store().value(0).to_floats()[0], 1 - 0x1p-8f);
      }
    }
  }
}

TEST_P(OptimizerPasses, ShowAMatrixRuleItsWeightsLearningRateAndDecay) {
  register_weight_reader();
  const std::vector<ParamInfo> params{{.name = "stack", .shape = {2, 3, 5}, .init = {.std = 1}, .batch_dims = 1},
                                      {.name = "single", .shape = {3, 5}, .init = {.std = 1}}};
  for (const Precision precision : {Precision{}, Precision{DType::bf16, true}, Precision{DType::bf16, false}}) {
    OptimizerRig rig(device(),
                     "{name: weight_reader, lr: 1, weight_decay: {from: 0.1, to: 0.3, steps: 2}, "
                     "groups: [{match: single, lr_scale: 0.5, weight_decay: 0.7}]}",
                     params, precision);
    std::vector<float> expected = rig.run(1).values();
    for (size_t i = 0; i < expected.size(); ++i) {
      const float lr = i < 30 ? 0.5f : 0.25f;
      expected[i] *= 1 - lr * (lr * 2 + (i < 30 ? 0.3f : 0.7f));
    }
    rig.step(constant_gradient(2), {.lr_factor = 0.5});
    EXPECT_TRUE(is_close(rig.values(), expected, precision.master_weights ? 1e-6 : 0x1p-7));
  }
}

TEST_P(OptimizerPasses, OrthogonalizeInBf16ToWithinAFewPercent) {
  const auto change = [&](const char* precision) {
    OptimizerRig rig(device(), fmt::format("{{name: muon, ns_precision: {}}}", precision),
                     {{.name = "tall", .shape = {48, 16}}, {.name = "wide", .shape = {2, 16, 40}, .batch_dims = 1}},
                     {DType::bf16});
    return rig.run(1).values();
  };
  EXPECT_TRUE(is_close(change("bf16"), change("fp32"), 0.06));
  EXPECT_FALSE(same_bits(change("bf16"), change("fp32")));
  EXPECT_TRUE(same_bits(change("auto"), change(GetParam() == DeviceKind::cuda ? "bf16" : "fp32")));
}

LATHE_ON_EVERY_DEVICE(OptimizerPasses);

}  // namespace
}  // namespace lathe
