// The modifiers on each device, against their equations in double.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "optim/matrix_rule.h"
#include "runtime/tensor_math.h"
#include "tests/support/compare.h"
#include "tests/support/devices.h"
#include "tests/support/optimizer_rig.h"

namespace lathe {
namespace {

using ModifiedStep = DeviceTest;
using Floats = std::vector<float>;

constexpr float kLr = 0.1f;
constexpr float kDecay = 0.5f;

// More than a chunk, in rows that straddle it.
const std::vector<ParamInfo> kMatrix{{.name = "w", .shape = {5, 901}, .role = Role::mlp, .init = {.std = 1}}};

// The next direction of a rule at lr 1: the step that it takes from zero weights, reversed.
Floats next_direction(OptimizerRig& rig) {
  fill(rig.weights.store().shards()[0].value(), 0);
  return difference(Floats(kMatrix[0].numel()), rig.run(1).values());
}

void rescale(Floats& values, double factor) {
  for (float& x : values) x = static_cast<float>(x * factor);
}

Floats expected_step(const Modifiers& on, Floats p, const Floats& g, Floats u, double graft_norm, double radius) {
  if (on.graft) rescale(u, graft_norm / norm_of(u));
  if (on.cautious_mask) {
    for (size_t i = 0; i < u.size(); ++i) u[i] = u[i] * g[i] > 0 ? u[i] : 0;
    rescale(u, static_cast<double>(u.size()) / static_cast<double>(std::ssize(u) - std::ranges::count(u, 0.0f)));
  }
  if (on.hyperball) rescale(u, radius / norm_of(u));
  for (size_t i = 0; i < u.size(); ++i) {
    const bool decays = !on.hyperball && !(on.cautious_decay && u[i] * p[i] < 0);
    p[i] -= kLr * (u[i] + (decays ? kDecay * p[i] : 0));
  }
  if (on.hyperball) rescale(p, radius / norm_of(p));
  return p;
}

TEST_P(ModifiedStep, ComposesInOrderUnderElementRowAndMatrixRules) {
  const std::vector<std::pair<Modifiers, std::string>> cases{
      {{.cautious_decay = true}, "cautious_decay: true"},
      {{.graft = true, .cautious_mask = true, .cautious_decay = true},
       "graft: {name: sgd}, cautious_mask: true, cautious_decay: true"},
      {{.cautious_mask = true, .hyperball = true}, "cautious_mask: true, hyperball_roles: mlp"}};
  for (const char* rule : {"adamw", "adam_mini", "muon, ns_steps: 1"}) {
    for (const auto& [modifiers, keys] : cases) {
      OptimizerRig plain(device(), fmt::format("{{name: {}, lr: 1, weight_decay: 0}}", rule), kMatrix);
      OptimizerRig graft(device(), "{name: sgd, lr: 1}", kMatrix);
      OptimizerRig rig(device(), fmt::format("{{name: {}, lr: {}, weight_decay: {}, {}}}", rule, kLr, kDecay, keys),
                       kMatrix);
      const double radius = norm_of(rig.values());
      for (int64_t t = 1; t <= 2; ++t) {
        const Floats expected = expected_step(modifiers, rig.values(), random_gradients()(kMatrix[0], t, {}),
                                              next_direction(plain), norm_of(next_direction(graft)), radius);
        EXPECT_TRUE(is_close(rig.run(1).values(), expected, 1e-6)) << rule << ", " << keys << ", step " << t;
      }
    }
  }
}

// u = g, with the first unit's decay doubled and the second's halved.
class ScaledDecay : public MatrixRule {
  void read_keys(Section& /*keys*/) override {}
  std::vector<SlotSpec> slots(const ParamInfo& /*param*/) const override { return {}; }

  Direction direction(MatrixBatch& batch) const override {
    return {.u = batch.grad(), .decay_scales = Tensor::from_floats(batch.grad().device(), {2, 1, 1}, Floats{2, 0.5f})};
  }
};

TEST_P(ModifiedStep, ScalesEachUnitsDecayAsAMatrixRuleAsks) {
  for (const bool cautious : {false, true}) {
    const std::string keys = fmt::format("{{lr: 1, weight_decay: 0.25, cautious_decay: {}}}", cautious);
    OptimizerRig rig(device(), keys, {{.name = "w", .shape = {2, 1, 2}, .init = {.mean = 8}, .batch_dims = 1}});
    OptimizerConfig config = parse_optimizer_config(keys);
    config.main.rule = std::make_shared<ScaledDecay>();
    rig.optimizer.emplace(config, rig.weights, 1);
    rig.step([](const ParamInfo&, int64_t, const Floats&) { return Floats{1, -1, 1, -1}; });
    EXPECT_EQ(rig.values(), (cautious ? Floats{3, 9, 6, 9} : Floats{3, 5, 6, 8}));
  }
}

TEST_P(ModifiedStep, ShowsTheEvaluationWeightsAndLeavesTrainingItsBits) {
  for (const Precision precision : {Precision{}, Precision{DType::bf16, true}, Precision{DType::bf16, false}}) {
    OptimizerRig rig(device(), "{lr: 0.5, weight_ema: 0.5}", kMatrix, precision);
    OptimizerRig without(device(), "{lr: 0.5}", kMatrix, precision);
    const auto shown = [&] {
      Floats seen;
      rig.optimizer->with_evaluation_weights([&] { seen = rig.weights.store().value(0).to_floats(); });
      return seen;
    };
    EXPECT_TRUE(same_bits(shown(), without.weights.store().value(0).to_floats())) << "before the first step";
    const Floats first = rig.run(1).values();
    Floats expected = rig.run(1).values();
    for (size_t i = 0; i < expected.size(); ++i) expected[i] = (first[i] + 2 * expected[i]) / 3;
    EXPECT_TRUE(is_close(shown(), expected, precision.compute == DType::f32 ? 1e-6 : 0x1p-8));
    EXPECT_TRUE(
        same_bits(rig.weights.store().value(0).to_floats(), without.run(2).weights.store().value(0).to_floats()));
    EXPECT_TRUE(same_bits(rig.run(1).values(), without.run(1).values()));
  }
}

// Heads of more than a chunk. The query's have a rotary row, as under latent attention.
const std::vector<ParamInfo> kAttention{
    {.name = "q.weight", .shape = {12, 2501}, .role = Role::query, .init = {.std = 1}, .heads = 4},
    {.name = "k.weight", .shape = {4, 7}, .role = Role::key, .init = {.std = 1}, .heads = 2},
    {.name = "q.bias", .shape = {12}, .role = Role::bias, .init = {.std = 1}},
    {.name = "k.bias", .shape = {4}, .role = Role::bias, .init = {.std = 1}}};

// The second key head's f is 1/16, so every factor is exact, in bf16 too. Its bias is frozen.
TEST_P(ModifiedStep, ClipsHeadsBeforeTheAverageSeesThem) {
  const Floats query_rows{1, 1, 1, 1, 1, 1, 0.0625f, 0.5f, 0.5f, 0.0625f, 0.5f, 0.5f};
  const std::vector<Floats> factors{query_rows, {1, 1, 0.125f, 0.125f}, query_rows, {1, 1, 1, 1}};
  for (const Precision precision : {Precision{}, Precision{DType::bf16, true}, Precision{DType::bf16, false}}) {
    OptimizerRig rig(
        device(), "{lr: 0, qk_clip: 2, qk_clip_alpha: 0.25, weight_ema: 0.9, groups: [{match: k.bias, freeze: true}]}",
        kAttention, precision);
    const auto scaled = [&](Floats values, size_t param) {
      for (size_t i = 0; i < values.size(); ++i) values[i] *= factors[param][i / kAttention[param].cols()];
      return values;
    };
    const Floats query = rig.values("q.weight");
    const Floats computed_with = rig.weights.store().value(0).to_floats();
    std::vector<Floats> expected(kAttention.size());
    for (size_t i = 0; i < expected.size(); ++i) expected[i] = scaled(rig.values(kAttention[i].name), i);

    const StepResult result = rig.step(random_gradients(), {.param_metrics = true, .max_logits = {{2, -5, 1, 32}}});
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(same_bits(rig.values(kAttention[i].name), expected[i])) << i;
    EXPECT_TRUE(same_bits(rig.weights.store().value(0).to_floats(), scaled(computed_with, 0)));
    EXPECT_TRUE(same_bits(rig.slot("q.weight", "average"), expected[0]));
    EXPECT_NEAR(result.params.at(0).values.at("update_norm") / norm_of(difference(expected[0], query)), 1, 1e-5);
  }
}

// A clip that never acts keeps the average out of the update's pass.
TEST_P(ModifiedStep, AveragesWithinTheUpdateAsInAPassOfItsOwn) {
  for (const char* rule : {"adamw", "adam_mini, graft: {name: sgd}, cautious_mask: true", "muon, ns_steps: 1"}) {
    for (const Precision precision : {Precision{}, Precision{DType::bf16, false}}) {
      const auto average = [&](int qk_clip) {
        OptimizerRig rig(device(), fmt::format("{{name: {}, lr: 0.1, weight_ema: 0.9, qk_clip: {}}}", rule, qk_clip),
                         kAttention, precision);
        for (int step = 0; step < 2; ++step) rig.step(random_gradients(), {.max_logits = MaxLogits(1)});
        Floats all;
        for (const ParamInfo& param : kAttention)
          std::ranges::copy(rig.slot(param.name, "average"), std::back_inserter(all));
        return all;
      };
      EXPECT_TRUE(same_bits(average(0), average(1))) << rule;
    }
  }
}

LATHE_ON_EVERY_DEVICE(ModifiedStep);

}  // namespace
}  // namespace lathe
