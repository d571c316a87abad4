// Transfer across width and depth: the factors themselves, and the coordinate check of a whole model under them.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "optim/groups.h"
#include "optim/rule.h"
#include "runtime/ops/block.h"
#include "runtime/tape.h"
#include "tests/model/small_model.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

using model_test::cpu;

const std::vector<std::string> kAdamLike{"adamw",  "cautious", "adam_mini", "ademamix", "lion",
                                         "signum", "rmsprop",  "adopt",     "mars",     "schedule_free"};

// As in a model 4 times as wide and twice as deep.
std::vector<ParamInfo> grown_params() {
  std::vector<ParamInfo> params = assorted_params();
  for (ParamInfo& param : params) param.growth = {4, param.role == Role::embedding ? 1.0 : 2.0};
  return params;
}

std::string summary_of(const std::string& yaml, const std::vector<ParamInfo>& params = grown_params()) {
  Registry registry;
  for (const ParamInfo& param : params) registry.add_buffer(0, {param});
  return describe_groups(parse_optimizer_config(yaml), registry);
}

std::string error_of(const std::string& yaml, const std::vector<ParamInfo>& params = grown_params()) {
  return input_error_of([&] { summary_of(yaml, params); });
}

// In `keys`, {0} and {1} stand for lr and weight decay, and {2} and {3} for two values of eps. A grown model must take
// the steps of a plain one that is given the table's values by hand. Powers of two keep the bits.
void expect_the_factors(const std::string& keys) {
  const auto trained = [&](const std::vector<ParamInfo>& params, double lr, double eps, const std::string& name) {
    const std::string yaml = fmt::format(fmt::runtime(keys), lr / 64, 0.5 / lr, eps, 2 * eps);
    return OptimizerRig(cpu(), "{" + yaml + "}", params).run(3).values(name);
  };
  const auto expect = [&](const std::string& name, double lr, double eps) {
    EXPECT_TRUE(same_bits(trained(grown_params(), 1, 1, name), trained(assorted_params(), lr, eps, name)))
        << name << " under " << keys;
  };
  expect("embedding", 1, 0.25);
  for (const char* matrix : {"query", "experts"}) expect(matrix, 0.25, 0.125);
  for (const char* vector : {"norm", "bias"}) expect(vector, 1, 0.125);
}

TEST(Transfer, AdamLikeRulesHaveTheFactorsOfTheTable) {
  for (const std::string& name : kAdamLike) {
    const bool has_eps = name != "lion" && name != "signum";
    expect_the_factors("name: " + name + ", fallback_roles: [], lr: {0}, weight_decay: {1}" +
                       (has_eps ? ", eps: {2}" : ""));
  }
}

TEST(Transfer, TheFactorsReachSchedulesGroupsGraftsAndTheFallback) {
  expect_the_factors("lr: {0}, weight_decay: {{from: 0, to: {1}, steps: 3}}, eps: {{from: {2}, to: {3}, steps: 3}}");
  expect_the_factors("lr: {0}, eps: {2}, groups: [{{match: '*', lr_scale: 3, weight_decay: {1}}}]");
  expect_the_factors("name: lion, lr: {0}, weight_decay: {1}, graft: {{name: adamw, eps: {2}}}");
  expect_the_factors(
      "name: lion, lr: {0}, weight_decay: {1}, fallback_roles: [embedding, query, norm], "
      "fallback: {{eps: {2}}}");
}

// Dion's step has equal singular values, so the Frobenius norm gives them.
TEST(Transfer, TheSpectralNormOfAStepGoesAsTheRootOfRowsOverColumns) {
  for (const std::string keys : {"update_scale: keller", "update_scale: match_adamw", "update_scale: spectral"}) {
    const auto gain = [&](Role role, int64_t rows, int64_t cols, double width) {
      OptimizerRig rig(cpu(), "{name: dion, " + keys + "}", {{"w", {rows, cols}, role, {}, 1, 0, {width, 2}}});
      const double spectral_norm = norm_of(rig.run(1).values()) / std::sqrt(std::min(rows, cols));
      return spectral_norm * std::sqrt(static_cast<double>(cols) / static_cast<double>(rows));
    };
    for (const int64_t rows : {3, 12, 40}) {  // a router of 12 is tall at first, and then wide
      EXPECT_NEAR(gain(Role::mlp, 4 * rows, 24, 4) / gain(Role::mlp, rows, 6, 1), 1, 1e-3) << keys << rows;
      EXPECT_NEAR(gain(Role::router, rows, 24, 4) / gain(Role::router, rows, 6, 1), 1, 1e-3) << keys << rows;
    }
  }
}

TEST(Transfer, TheSummaryShowsTheFactors) {
  EXPECT_TRUE(mentions(
      summary_of("{lr: 0.004, weight_decay: 0.1}"),
      {"lr 0.004, weight decay 0.1, eps (x 1/4): ", "lr 0.004, weight decay 0, eps (x 1/8): ",
       "lr 0.001 (x 1/4), weight decay 0.4 (x 4), eps (x 1/8): ", "4 times the base's width and 2 times its depth"}));
  EXPECT_TRUE(mentions(summary_of("{name: muon}"), {"lr 0.02, weight decay 0: "}));
  EXPECT_FALSE(mentions(summary_of("{}", assorted_params()), {"(x"}));
}

TEST(Transfer, RulesWithoutFactorsAreRefused) {
  register_weight_reader();  // a user's own
  for (const RuleInfo& rule : rule_catalog()) {
    const bool is_spectral = rule.name == "muon" || rule.name == "normuon" || rule.name == "dion";
    const bool transfers = is_spectral || std::ranges::count(kAdamLike, rule.name) > 0;
    const std::string error = error_of("{name: " + rule.name + "}");
    EXPECT_TRUE(mentions(error, {transfers ? "no error" : "optimizer.name = " + rule.name + " has no known factors"}));
  }
  EXPECT_TRUE(mentions(error_of("{name: muon, fallback: {name: sgd}}"), {"optimizer.fallback.name = sgd", "base_dim"}));
  EXPECT_TRUE(mentions(error_of("{graft: {name: sgd}}"), {"optimizer.graft.name = sgd", "base_dim"}));
}

TEST(Transfer, SettingsWithoutFactorsAreRefused) {
  EXPECT_TRUE(mentions(error_of("{hyperball_roles: [mlp]}"), {"hyperball_roles", "experts", "base_dim"}));
  EXPECT_TRUE(mentions(error_of("{name: muon, fallback_roles: []}"), {"add embedding to optimizer.fallback_roles"}));
  const std::string grafted = "{name: muon, graft: {name: adamw}}";
  EXPECT_TRUE(mentions(error_of(grafted), {"optimizer.graft", "base_dim", "match_adamw"}));
  EXPECT_EQ(error_of(grafted, {{.name = "w", .shape = {4, 4}, .growth = {1, 4}}}), "no error");
  const std::string mars = "{name: mars, clip_scope: global}";
  EXPECT_TRUE(mentions(error_of(mars), {"base_layers", "clip_scope"}));
  EXPECT_EQ(error_of(mars, {{.name = "w", .shape = {4, 4}, .growth = {4, 1}}}), "no error");
}

// The RMS change that three steps on one batch make.
struct Change {
  double branches;  // the sum of the blocks' outputs
  double logits;
};

constexpr int64_t kBaseDim = 64;
constexpr int64_t kBaseLayers = 2;

// Transformer does not show its residual stream, so this wires the same layers.
Change change_under(const std::string& optimizer_yaml, int64_t width, int64_t depth, bool names_base) {
  const std::string base = fmt::format(", base_dim: {}, base_layers: {}", kBaseDim, kBaseLayers);
  const ModelConfig config = model_test::config_of(
      fmt::format("{{vocab_size: 64, dim: {}, heads: {}, hidden: {}, layers: {}{}}}", kBaseDim * width, 2 * width,
                  2 * kBaseDim * width, kBaseLayers * depth, names_base ? base : ""),
      16);
  Weights weights;
  const Embedding embedding(weights, config);
  std::vector<Block> blocks;
  blocks.reserve(config.layers);
  for (int64_t i = 0; i < config.layers; ++i) blocks.emplace_back(weights, fmt::format("blocks.{}", i), config, i);
  const Head head(weights, config, embedding);
  weights.allocate(cpu());
  weights.initialize(1);
  Optimizer optimizer(parse_optimizer_config(optimizer_yaml), weights, 1);

  const Tensor tokens = random_ids(cpu(), {4, 16}, 64, 1);
  const Tensor targets = random_ids(cpu(), {4, 16}, 64, 2);
  const ForwardContext context = PositionTables().context(config, cpu(), 0, 16);
  const auto forward = [&](const BlockFunction& end) {
    Tensor x = embedding(tokens);
    for (const Block& block : blocks)
      x = run_block(block.params(), [&](const Tensor& y) { return block(y, context); }, x);
    return run_block(head.params(), end, x);
  };
  const auto branches = [&] { return difference(forward(std::identity{}).to_floats(), embedding(tokens).to_floats()); };
  const auto logits = [&] {
    return forward([&](const Tensor& x) { return head.logits(head.final_norm(x)); }).to_floats();
  };
  const auto rms_change = [](const std::vector<float>& now, const std::vector<float>& before) {
    return norm_of(difference(now, before)) / std::sqrt(now.size());
  };

  const std::vector<float> first_branches = branches();
  const std::vector<float> first_logits = logits();
  for (int step = 0; step < 3; ++step) {
    Tape tape;
    tape.backward(forward([&](const Tensor& x) { return head.losses(head.final_norm(x), targets).total; }));
    optimizer.step();
  }
  return {rms_change(branches(), first_branches), rms_change(logits(), first_logits)};
}

void expect_coordinates_to_hold(const std::string& keys) {
  const std::string yaml = "{weight_decay: 0, " + keys + "}";
  const Change base = change_under(yaml, 1, 1, true);
  for (const auto& [width, depth] : {std::pair{8, 1}, std::pair{1, 8}}) {
    SCOPED_TRACE(fmt::format("{} at width {} and depth {}", keys, width, depth));
    const Change grown = change_under(yaml, width, depth, true);
    const Change control = change_under(yaml, width, depth, false);
    EXPECT_NEAR(grown.branches / base.branches, 1.05, 0.45);  // 0.6 to 1.5
    EXPECT_NEAR(grown.logits / base.logits, 1, 0.5);
    EXPECT_GT(control.branches / base.branches, 3);
  }
}

TEST(CoordinateCheck, HoldsForAdamLikeRules) {
  for (const std::string& name : kAdamLike) expect_coordinates_to_hold("lr: 1e-3, name: " + name);
  expect_coordinates_to_hold("lr: 1e-3, name: lion, graft: {name: adamw}");
}

TEST(CoordinateCheck, HoldsForSpectralRules) {
  for (const std::string keys : {"name: muon, lr: 0.02", "name: normuon, lr: 0.02", "name: dion, lr: 0.02",
                                 "name: muon, lr: 0.01, update_scale: match_adamw"}) {
    expect_coordinates_to_hold(keys + ", fallback: {lr: 1e-3}");
  }
}

// A group undoes the factor on lr, and leaves the model's own.
TEST(CoordinateCheck, FailsWithoutTheFactorOnTheLearningRate) {
  const auto growth = [](const std::string& keys, double undo) {
    const auto yaml = [&](double scale) {
      return fmt::format(
          "{{weight_decay: 0, {}, groups: [{{roles: [query, key, value, attn_out, mlp], lr_scale: {}}}]}}", keys,
          scale);
    };
    return change_under(yaml(undo), 8, 1, true).branches / change_under(yaml(1), 1, 1, true).branches;
  };
  EXPECT_GT(growth("lr: 1e-3", 8), 1.5);
  EXPECT_GT(growth("name: muon, lr: 0.01, update_scale: match_adamw, fallback: {lr: 1e-3}", std::sqrt(8)), 1.5);
}

}  // namespace
}  // namespace lathe
