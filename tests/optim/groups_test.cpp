// Reading the optimizer's keys, and which parameter gets which rule, learning rate and decay.
#include "optim/groups.h"

#include <gtest/gtest.h>

#include "runtime/device.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"

namespace lathe {
namespace {

Registry assorted_registry() {
  Registry registry;
  for (const ParamInfo& param : assorted_params()) registry.add_buffer(0, {param});
  registry.add_buffer(0, {{.name = "gain", .shape = {5}, .role = Role::mlp}});
  return registry;
}

// "rule lr decay" for: embedding, norm, query, experts, bias, and a vector whose role is mlp.
std::vector<std::string> settings_of(const std::string& yaml) {
  const OptimizerConfig config = parse_optimizer_config(yaml);
  std::vector<std::string> lines;
  for (const ParamSettings& settings : param_settings(config, assorted_registry())) {
    lines.push_back(settings.rule == nullptr ? "frozen"
                                             : (testing::Message() << settings.rule->name << " " << settings.lr * 1024
                                                                   << " " << settings.weight_decay)
                                                   .GetString());
  }
  return lines;
}

std::string error_of(const std::string& yaml) {
  return input_error_of([&] { settings_of(yaml); });
}

using Lines = std::vector<std::string>;

TEST(Groups, MuonTakesOnlyHiddenMatrices) {
  EXPECT_EQ(settings_of("{name: muonw, lr: 0.125, weight_decay: 0.5, fallback: {name: lion, lr: 0.0625}}"),
            (Lines{"lion 64 0.5", "lion 64 0", "muon 128 0.5", "muon 128 0.5", "lion 64 0", "lion 64 0.5"}));
}

TEST(Groups, TheFallbackInheritsItsLearningRateExceptFromPlainMuon) {
  EXPECT_EQ(parse_optimizer_config("{name: mars, lr: 0.5}").fallback->lr, 0.5);
  EXPECT_EQ(parse_optimizer_config("{name: fira}").fallback->lr, 0.01);
  EXPECT_EQ(parse_optimizer_config("{name: fira}").fallback->weight_decay, 0);
  EXPECT_EQ(parse_optimizer_config("{name: normuon, lr: 0.5}").fallback->lr, 6e-4);
  EXPECT_EQ(parse_optimizer_config("{name: muon, lr: 0.5, update_scale: match_adamw}").fallback->lr, 0.5);
}

TEST(Groups, ProdigyNeitherGivesNorTakesALearningRate) {
  EXPECT_EQ(parse_optimizer_config("{name: prodigy, fallback_roles: [embedding]}").fallback.value().lr, 6e-4);
  EXPECT_EQ(parse_optimizer_config("{name: muon, fallback: {name: prodigy}}").fallback.value().lr, 1);
}

TEST(Groups, GroupsScaleDecayAndFreeze) {
  EXPECT_EQ(settings_of("{lr: 1, weight_decay: 0.5, groups: [{match: 'e*', lr_scale: 0.5}, {roles: mlp, match: ['*s'], "
                        "lr_scale: 0.25},"
                        " {roles: [norm], weight_decay: 2}, {match: query, freeze: true}]}"),
            (Lines{"adamw 512 0.5", "adamw 1024 2", "frozen", "adamw 128 0.5", "adamw 1024 0", "adamw 1024 0.5"}));
}

TEST(Groups, AFrozenParameterHasNoStateAndDoesNotCountInTheNorm) {
  const std::vector<ParamInfo> params{{.name = "a", .shape = {2, 2}, .init = {.mean = 1}},
                                      {.name = "b", .shape = {9}, .init = {.mean = 1}}};
  OptimizerRig rig(open_device(DeviceKind::cpu), "{groups: [{match: a, freeze: true}]}", params);
  const StepResult result =
      rig.step([](const ParamInfo& param, int64_t, const auto&) { return std::vector(param.numel(), 1.0f); });
  EXPECT_EQ(result.grad_norm, 3);
  EXPECT_EQ(rig.values("a"), std::vector(4, 1.0f));
  EXPECT_NE(rig.values("b"), std::vector(9, 1.0f));
  for (const StateTensor& state : rig.optimizer->state()) EXPECT_EQ(state.param, "b");
}

TEST(Groups, AnEmptyFallbackIsLegal) {
  OptimizerRig rig(open_device(DeviceKind::cpu), "{name: muon}", {{.name = "w", .shape = {3, 4}}});
  EXPECT_TRUE(
      mentions(describe_groups(rig.optimizer->config(), rig.weights.registry()), {"adamw (fallback): no parameters"}));
  EXPECT_GT(largest_magnitude(rig.run(1).values()), 0);
}

TEST(Groups, IsDescribedWithEachSlotsRealTypeAndBytes) {
  // query 120 and experts 2 x 77 elements: m has 2 + 2 x 2 scales, and v has 12 + 14 rows.
  EXPECT_TRUE(
      mentions(describe_groups(parse_optimizer_config("{name: normuon, state_dtype: int8}"), assorted_registry()),
               {"274 parameters in 2 tensors (query and mlp)", "m int8 298 B, v fp32 104 B", "adamw (fallback)"}));
}

TEST(OptimizerKeys, MistakesAreNamed) {
  EXPECT_TRUE(mentions(error_of("{name: moun}"), {"optimizer.name", "did you mean muon?"}));
  EXPECT_TRUE(mentions(error_of("name: lion\neps: 1e-8"), {":2:", "optimizer.eps", "for lion"}));
  EXPECT_TRUE(mentions(error_of("{learning_rate: 1}"), {"did you mean lr?"}));
  EXPECT_TRUE(mentions(error_of("{beta2: 1}"), {"optimizer.beta2", "below 1"}));
  EXPECT_TRUE(mentions(error_of("{eps: 1e-60}"), {"optimizer.eps", "fp32"}));
  EXPECT_TRUE(mentions(error_of("{lr: .nan}"), {"optimizer.lr", "not a number"}));
  EXPECT_TRUE(mentions(error_of("{no_decay_roles: [norms]}"), {"did you mean norm?"}));
  EXPECT_TRUE(mentions(error_of("{state_dtype: {L: bf16}}"), {"optimizer.state_dtype.L", "g_prev"}));
  EXPECT_TRUE(mentions(error_of("{name: muon, fallback: {name: mars}}"), {"optimizer.fallback.name", "of its own"}));
  EXPECT_TRUE(mentions(error_of("{name: muon, fallback: {state_dtype: bf16}}"), {"optimizer.fallback.state_dtype"}));
}

TEST(OptimizerKeys, SettingsWithoutEffectAreRefused) {
  EXPECT_TRUE(mentions(error_of("{name: adamw, fallback: {lr: 1}}"), {"would update nothing"}));
  EXPECT_TRUE(mentions(error_of("{name: sgd, momentum: 0, nesterov: true}"), {"optimizer.nesterov"}));
  EXPECT_TRUE(mentions(error_of("{groups: [{match: [query, 'qurey'], lr_scale: 2}]}"),
                       {"groups[0]", "\"qurey\" matches no parameter"}));
  EXPECT_TRUE(mentions(error_of("{groups: [{roles: [router], lr_scale: 2}]}"), {"groups[0]", "no parameter"}));
  EXPECT_TRUE(mentions(error_of("{groups: [{match: query}]}"), {"changes nothing"}));
  EXPECT_TRUE(mentions(error_of("{groups: [{freeze: true}]}"), {"selects nothing"}));
  EXPECT_TRUE(mentions(error_of("{groups: [{match: '*', freeze: true}]}"), {"no parameter to train"}));
}

}  // namespace
}  // namespace lathe
