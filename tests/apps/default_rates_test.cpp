// The rates and warm-up of a run that gives none, and that resumes and branches keep them.
#include "apps/train/default_rates.h"

#include "runtime/config/yaml.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

RunConfig config_of(const std::string& keys, int width = 128, DefaultRates rates = DefaultRates::by_width) {
  ConfigNode tree = parse_yaml("{out: unused, model: {vocab_size: 256, dim: " + std::to_string(width) + "}}", "base");
  merge_config(tree, parse_yaml(keys, "keys"));
  return read_run_config(tree, rates);
}

double lr_of(const std::string& optimizer, int width) {
  return config_of("optimizer: " + optimizer, width).optimizer.main.lr;
}

double fallback_lr_of(const std::string& optimizer, int width) {
  const std::optional<RuleConfig> fallback = config_of("optimizer: " + optimizer, width).optimizer.fallback;
  return fallback ? fallback->lr : 0;
}

int64_t warmup_of(const std::string& keys) { return config_of(keys).schedule.warmup_steps; }

TEST(DefaultRates, FallWithTheWidthAsTheRuleNeeds) {
  EXPECT_EQ(lr_of("{}", 128), 3e-3);
  EXPECT_EQ(lr_of("{}", 32), 3e-3);
  EXPECT_EQ(lr_of("{}", 768), 3e-3 / 6);
  EXPECT_EQ(lr_of("{name: soap}", 512), 8e-3 / 2);
  EXPECT_EQ(lr_of("{name: muonw}", 2048), 0.02);
  EXPECT_EQ(lr_of("{name: muon, update_scale: match_adamw}", 2048), 8e-3 / 4);
  EXPECT_EQ(lr_of("{name: prodigy}", 2048), 1);
  EXPECT_EQ(config_of("model: {base_dim: 256}", 1024).optimizer.main.lr, 3e-3 / 2);
}

TEST(DefaultRates, AFallbackGetsItsOwnUnlessItInherits) {
  EXPECT_EQ(fallback_lr_of("{name: muon}", 2048), 0.02 / 8);
  EXPECT_EQ(fallback_lr_of("{name: muon, lr: 0.5, fallback: {name: lion}}", 256), 6e-4 / 2);
  EXPECT_EQ(fallback_lr_of("{name: shampoo}", 512), lr_of("{name: shampoo}", 512));
  EXPECT_EQ(fallback_lr_of("{name: shampoo, lr: 0.5}", 512), 0.5);
}

TEST(DefaultRates, WhatIsGivenStays) {
  const RunConfig config =
      config_of("{optimizer: {name: muon, lr: 0, fallback: {lr: 0.25}}, schedule: {warmup_steps: 0}}");
  EXPECT_EQ(config.optimizer.main.lr, 0);
  EXPECT_EQ(fallback_lr_of("{name: muon, fallback: {lr: 0.25}}", 128), 0.25);
  EXPECT_EQ(config.schedule.warmup_steps, 0);
  EXPECT_EQ(describe_default_rates(config), "");
  EXPECT_EQ(warmup_of("schedule: {warmup_fraction: 0.05}"), 10);
}

TEST(DefaultRates, TheWarmUpIsAThirdOfTheRunWithinLimits) {
  EXPECT_EQ(warmup_of("train: {steps: 300}"), 100);
  EXPECT_EQ(warmup_of("train: {tokens: 204800, batch_size: 16, seq_len: 128}"), 33);
  EXPECT_EQ(warmup_of("train: {steps: 100000}"), 2000);
  EXPECT_EQ(warmup_of("{train: {steps: 100}, schedule: {name: wsd, decay_fraction: 0.95}}"), 5);
  const RunConfig both = config_of("schedule: {warmup_steps: 3, fallback: {name: cosine}}\noptimizer: {name: muon}");
  EXPECT_EQ(both.fallback_schedule.value_or(Schedule{}).warmup_steps, 66);
}

TEST(DefaultRates, TheRulesOwnAreTheFirstReleases) {
  const RunConfig config = config_of("{}", 128, DefaultRates::of_rule);
  EXPECT_EQ(config.optimizer.main.lr, 6e-4);
  EXPECT_EQ(config.schedule.warmup_steps, 0);
}

class DefaultRatesOfRuns : public Workspace {
 protected:
  const Words bare = {"optimizer=null", "schedule=null", "train.steps=6"};
  Outcome train_muon(const Words& more) const {
    dir.write("muon.yaml", "{extends: tiny.yaml, optimizer: {name: muon}, schedule: {warmup_steps: null}}");
    return lathe(Words{"train", "muon.yaml", "train.steps=8"} + more);
  }
};

TEST_F(DefaultRatesOfRuns, ArePrintedUsedAndStored) {
  const Outcome outcome = train(bare);
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_TRUE(mentions(outcome.out, {"defaults: optimizer.lr=0.003 and schedule.warmup_steps=2, for width"}));
  EXPECT_NEAR(column("lr").at(0), 3e-3 / 2, 1e-9);
  EXPECT_NEAR(column("lr").at(1), 3e-3, 1e-9);
  EXPECT_TRUE(mentions(read("run/config.yaml"), {"lr: 0.003", "warmup_steps: 2"}));
}

// A run stores the values that it took, so these stand for an earlier release's defaults.
TEST_F(DefaultRatesOfRuns, ResumesAndBranchesKeepWhatTheRunBeganWith) {
  const Words earlier = {"optimizer.lr=0.01", "optimizer.fallback.lr=6e-4", "schedule.warmup_steps=0"};
  ASSERT_TRUE(succeeds(train_muon(earlier + Words{"out=whole"})));
  ASSERT_TRUE(succeeds(train_muon(earlier + Words{"train.stop_after=4"})));
  ASSERT_TRUE(succeeds(train_muon({"out=branch", "train.resume_from=run"})));
  expect_same_run("branch", "whole");

  ASSERT_TRUE(succeeds(train_muon({"out=other", "train.resume_from=run", "optimizer.name=soap"})));
  EXPECT_TRUE(mentions(read("other/config.yaml"), {"lr: 0.008", "warmup_steps: 0"}));

  const Outcome resumed = train_muon({});
  ASSERT_TRUE(succeeds(resumed));
  EXPECT_TRUE(mentions(resumed.out, {"optimizer.fallback.lr=0.0006", "as the run began"}));
  expect_same_run("run", "whole");

  ASSERT_TRUE(succeeds(train_muon({"--restart"})));
  EXPECT_NEAR(column("lr").at(0), 0.02 / 2, 1e-9);
}

TEST_F(DefaultRatesOfRuns, ALongerRunAtAConstantRateKeepsItsWarmUp) {
  ASSERT_TRUE(succeeds(train_muon({"schedule.name=constant"})));
  ASSERT_TRUE(succeeds(train_muon({"schedule.name=constant", "train.steps=60", "train.stop_after=9"})));
  EXPECT_NEAR(column("lr").at(8), 0.02, 1e-9);
}

}  // namespace
}  // namespace lathe
