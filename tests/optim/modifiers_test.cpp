// What the recorded cases leave out of the modifiers, and of the rules that keep their own account of the path.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "optim/groups.h"
#include "runtime/device.h"
#include "runtime/host/parallel.h"
#include "runtime/tensor_math.h"
#include "tests/model/small_model.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

Device& cpu() { return open_device(DeviceKind::cpu); }

TEST(Modifiers, AreRefusedWhereTheyHaveNoMeaning) {
  register_weight_reader();
  for (const auto& [keys, reason] : std::vector<std::pair<std::string, std::string>>{
           {"name: sgd, weight_decay: 0.1, cautious_decay: true", "includes the decay"},
           {"name: muon, fallback: {name: lamb, cautious_decay: true}", "fallback.cautious_decay cannot act"},
           {"name: weight_reader, cautious_decay: true", "applies the decay itself"},
           {"name: muon, cautious_decay: true", "decays no parameter"},
           {"name: cautious, cautious_mask: false", "is part of cautious"},
           {"guards: false", "unknown key"},
           {"graft: {lr: 1}", "graft.lr has no effect"},
           {"graft: {cautious_mask: true}", "as a graft"},
           {"graft: {name: muon}", "not element-wise"},
           {"graft: {name: schedule_free}", "cannot be a graft"},
           {"graft: {name: sophia}", "needs a Hessian pass"},
           {"qk_clip_alpha: 0.5", "without qk_clip"},
           {"qk_clip: 1", "needs a key for query"},
           {"graft: {name: sgd, momentum: {from: 0, to: 0.9, steps: 5}}", "changes which state"},
           {"name: muon, graft: {}, hyperball_roles: [query, mlp]", "no parameter outside"},
           {"name: prodigy, graft: {name: adamw}", "own account"},
           {"name: schedule_free, hyperball_roles: query", "own account"},
           {"hyperball_roles: router", "no trained parameter"},
           {"name: muon, fallback: {name: schedule_free}, weight_ema: 0.9", "would replace the average"},
           {"name: schedule_free, beta1: {from: 0.9, to: 0, steps: 5}", "above 0"},
           {"name: prodigy, groups: [{roles: norm, lr_scale: 2}]", "one learning rate"}}) {
    const std::string config = "{" + keys + "}";
    EXPECT_TRUE(mentions(input_error_of([&] { OptimizerRig(cpu(), config).run(1); }), {reason})) << keys;
  }
  const std::vector<ParamInfo> zeros{{.name = "zeros", .shape = {2, 2}, .role = Role::mlp}};
  EXPECT_TRUE(mentions(input_error_of([&] { OptimizerRig(cpu(), "{hyperball_roles: mlp}", zeros).run(1); }),
                       {"zeros", "could never move"}));
  EXPECT_TRUE(mentions(input_error_of([&] { OptimizerRig(cpu(), "{name: prodigy}", zeros, {DType::bf16, false}); }),
                       {"master_weights"}));
}

TEST(Modifiers, CountTheirStateAndStoreAGraftsInTheStateType) {
  const OptimizerRig rig(cpu(),
                         "{name: lion, graft: {}, hyperball_roles: mlp, weight_ema: 0.9, state_dtype: {v: bf16}}",
                         {{.name = "stack", .shape = {3, 4, 4}, .role = Role::mlp, .batch_dims = 1},
                          {.name = "norm", .shape = {12}, .role = Role::norm}});
  std::map<std::string, int64_t> bytes;
  for (const StateTensor& state : rig.optimizer->state()) bytes[state.slot] += state.tensor.bytes();
  EXPECT_EQ(bytes, (decltype(bytes){{"m", 240}, {"graft.m", 240}, {"graft.v", 120}, {"radius", 12}, {"average", 240}}));
  EXPECT_EQ(state_bytes(rig.optimizer->config(), rig.weights.registry()), 852);
  EXPECT_TRUE(idle_state_types(rig.optimizer->config(), rig.weights.registry()).empty());
}

TEST(Modifiers, GiveEachBatchOfAMatrixRuleItsOwnLengths) {
  const std::vector<ParamInfo> params{
      {.name = "a", .shape = {2, 1, 1 << 20}, .role = Role::mlp, .init = {.std = 1}, .batch_dims = 1},
      {.name = "b", .shape = {2, 1, 1 << 20}, .role = Role::value, .init = {.std = 1}, .batch_dims = 1}};
  const int before = thread_count();
  const auto train = [&](int threads) {  // a batch has a matrix for each thread
    set_thread_count(threads);
    return OptimizerRig(cpu(), "{name: muon, ns_steps: 1, graft: {name: sgd}, hyperball_roles: mlp}", params)
        .run(1)
        .values();
  };
  EXPECT_TRUE(same_bits(train(1), train(2)));
  set_thread_count(before);
}

TEST(QkClip, IsRefusedWhereItCannotActOrWouldBeUndone) {
  model_test::SmallModel small("layers: 1");
  const auto make = [&](const std::string& keys) {
    return Optimizer(parse_optimizer_config("{qk_clip: 1, " + keys + "}"), small.weights, 1);
  };
  for (const auto& [keys, reason] : std::vector<std::pair<std::string, std::string>>{
           {"hyperball_roles: key", "would undo"},
           {"name: schedule_free", "own account"},
           {"name: muon, fallback_roles: query, fallback: {name: prodigy}", "own account"},
           {"groups: [{roles: key, freeze: true}]", "key.weight, which is frozen"},
           {"groups: [{roles: key, freeze: true}], qk_clip_alpha: 1", "no error"},
           {"groups: [{roles: [query, key], freeze: true}]", "has no effect"}}) {
    EXPECT_TRUE(mentions(input_error_of([&] { make(keys); }), {reason})) << keys;
  }
  EXPECT_THROW(make("lr: 0").step(), std::invalid_argument) << "without the logits";
}

TEST(QkClip, BringsAModelsLargestLogitsDownToTheThreshold) {
  for (const char* keys : {"kv_heads: 2, bias: true", "head_dim: 8, latent: {query_rank: 6, kv_rank: 4}, bias: true"}) {
    model_test::SmallModel small(std::string("layers: 1, ") + keys);
    for (const Shard& shard : small.weights.store().shards()) {
      copy_into(shard.master, random_tensor(cpu(), {shard.size()}, shard.param));  // the biases too
    }
    small.model.set_reports_max_logits(true);
    const Tensor tokens = random_ids(cpu(), {2, 8}, 19, 1);
    const auto logits = [&] { return small.model.objective(tokens, tokens).max_logits.to_floats(); };
    const std::vector<float> before = logits();
    const float threshold = 0.9f * std::ranges::max(before);
    const size_t sharing = 4 / small.model.config().kv_heads;
    std::vector<float> expected = before;
    for (size_t head = 0; head < 4; ++head) {
      const auto group = std::span(before).subspan(head / sharing * sharing, sharing);
      expected[head] *= threshold / std::max(threshold, std::ranges::max(group));
    }
    const std::string config = fmt::format("{{lr: 0, qk_clip: {}, qk_clip_alpha: 0.3}}", threshold);
    Optimizer(parse_optimizer_config(config), small.weights, 1).step({.max_logits = {before}});
    EXPECT_TRUE(is_close(logits(), expected, 1e-5)) << keys;
  }
}

TEST(Graft, FollowsASchedule) {
  // With gradients of 1, SGD's direction is 1, then 1 + 0.5, then 1 + 0.75 x 1.5.
  OptimizerRig rig(
      cpu(), "{name: lion, lr: 1, weight_decay: 0, graft: {name: sgd, momentum: {from: 0.25, to: 0.75, steps: 3}}}",
      {{.name = "w", .shape = {1}}});
  rig.run(3, [](const ParamInfo&, int64_t, const auto&) { return std::vector{1.0f}; });
  EXPECT_FLOAT_EQ(rig.values()[0], -(1 + 1.5f + 2.125f));
}

TEST(CautiousMask, WithoutGuardsHasOnlyThePublishedFloor) {
  for (const char* rule : {"cautious", "adamw, cautious_mask: true"}) {
    for (const auto& [size, scale] : {std::pair{100, 100.0}, std::pair{4000, 1000.0}}) {
      OptimizerRig rig(cpu(), fmt::format("{{name: {}, lr: 1, weight_decay: 0, beta2: 0, guards: false}}", rule),
                       {{.name = "w", .shape = {size}}});
      // In the second step only the first element agrees with its momentum.
      rig.run(2, [](const ParamInfo& param, int64_t step, const auto& /*weights*/) {
        std::vector gradient(param.numel(), step == 1 ? 1 : -0.1f);
        gradient[0] = 1;
        return gradient;
      });
      EXPECT_NEAR(rig.values()[0], -1 - scale, 1e-5 * scale) << rule;
    }
  }
}

// At a constant rate the evaluation weights are the plain mean of z over the steps.
TEST(ScheduleFree, IsEvaluatedOnTheMeanOfZEvenWhileBeta1Moves) {
  OptimizerRig rig(cpu(), "{name: schedule_free, lr: 0.1, beta1: {from: 0.5, to: 0.9, steps: 9}}");
  std::vector<float> mean(120);
  for (int step = 0; step < 6; ++step) {
    const std::vector<float> z = rig.run(1).slot("query", "z");
    for (size_t i = 0; i < z.size(); ++i) mean[i] += z[i] / 6;
  }
  std::vector<float> shown;
  rig.optimizer->with_evaluation_weights([&] { shown = rig.values("query"); });
  EXPECT_TRUE(is_close(shown, mean, 1e-6));
}

}  // namespace
}  // namespace lathe
