// The configs that lathe ships.
#include <set>

#include "apps/sweep/config.h"
#include "apps/train/config_file.h"
#include "model/transformer.h"
#include "optim/groups.h"
#include "optim/rule.h"
#include "tests/apps/workspace.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

using ReadyConfigs = Workspace;

// From the top of the checkout, as their comments say, and without the data sets that some of them name.
TEST_F(ReadyConfigs, EveryOneLoadsAndPlans) {
  int runs = 0;
  int sweeps = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(source_dir() / "configs")) {
    if (entry.path().extension() != ".yaml") continue;
    const bool is_sweep = load_config_file(entry.path()).find("sweep") != nullptr;
    const Words command = is_sweep ? Words{"sweep", entry.path(), "--dry-run", "out=" + (dir / "out").string()}
                                   : Words{"plan", entry.path(), "--world-size", "1"};
    const Outcome outcome = Process(source_dir(), command).wait();
    EXPECT_TRUE(succeeds(outcome)) << entry.path();
    EXPECT_TRUE(mentions(outcome.out, {"FLOPs"})) << entry.path();
    ++(is_sweep ? sweeps : runs);
  }
  EXPECT_GT(runs, std::ssize(rule_catalog()));
  EXPECT_GE(sweeps, 3);
}

TEST_F(ReadyConfigs, TheStudyTunesEveryRuleWithWeightDecay) {
  std::set<std::string> rules;
  for (const Arm& arm : load_sweep_config(source_dir() / "configs/sweeps/cpu-study.yaml", {}).arms) {
    const RunConfig config = arm.config_at(arm.space.start, arm.budgets.back());
    EXPECT_GT(config.optimizer.main.weight_decay, 0) << arm.name;
    EXPECT_EQ(arm.space.axes.at(0).key(), "optimizer.lr") << arm.name;
    rules.insert(config.optimizer.main.name);
  }
  EXPECT_EQ(rules.size(), rule_catalog().size());
}

// Each parameter of the track's model has that rate and decay there, and `block_rule` if it is a matrix in a block.
void expect_the_tracks_groups(const RunConfig& config, const std::string& block_rule, double lr, double decay) {
  Weights weights;
  const Transformer model(config.model, weights);
  EXPECT_EQ(weights.registry().parameter_count(), 162'354'816);
  const std::vector<ParamSettings> all = param_settings(config.optimizer, weights.registry());
  for (size_t i = 0; i < all.size(); ++i) {
    const ParamInfo& param = weights.registry().params()[i];
    const bool is_in_block = param.is_matrix() && param.name.starts_with("blocks.");
    const double adam_lr = param.name == "embedding.weight" ? 0.7 : (param.name == "head.weight" ? 0.004 : 0.015);
    EXPECT_EQ(all[i].rule->name, is_in_block ? block_rule : "adamw") << param.name;
    EXPECT_DOUBLE_EQ(all[i].lr, is_in_block ? lr : adam_lr) << param.name;
    EXPECT_EQ(all[i].weight_decay, is_in_block ? decay : 0.001) << param.name;
  }
}

TEST_F(ReadyConfigs, TheSpeedrunAndItsSweepHaveTheTracksSettings) {
  const RunConfig config = load_run_config(source_dir() / "configs/nanogpt.yaml", {});
  expect_the_tracks_groups(config, "muon", 0.025, 0.05);
  EXPECT_EQ(config.train.tokens_per_step(), 524'288);
  EXPECT_EQ(config.schedule.factor(1), 1);
  EXPECT_NEAR(config.schedule.factor(3001), (1 - 3000 / 3250.0) / 0.7, 1e-12);

  const SweepConfig sweep = load_sweep_config(source_dir() / "configs/sweeps/nanogpt.yaml", {});
  EXPECT_EQ(sweep.target.value().loss, 3.28);
  EXPECT_EQ(sweep.target.value().margin, 0.004);
  const Arm& soap = sweep.arms.at(1);
  const RunConfig other = soap.config_at(soap.space.start, soap.budgets.at(2));
  EXPECT_EQ(other.train.steps, 3250);
  expect_the_tracks_groups(other, "soap", 2e-3, 0.1);
}

// The head starts at zero, so all 50,304 ids are equally likely at any width. Only the head has a gradient at first.
TEST_F(ReadyConfigs, TheSpeedrunStartsFromAUniformGuessAndLearns) {
  ASSERT_TRUE(
      succeeds(lathe({"train", (source_dir() / "configs/nanogpt.yaml").string(), "out=run", "device=cpu",
                      "model={layers: 1, dim: 16, heads: 2, hidden: 32}", "data={train: train.txt, val: val.txt}",
                      "train={steps: 4, seq_len: 16, batch_size: 2, micro_batch_size: 2, eval_tokens: 32}"})));
  EXPECT_NEAR(column("loss").at(0), 10.8258, 5e-5);
  EXPECT_LT(column("loss").back(), 10.7);
}

TEST_F(ReadyConfigs, TheSmallDeepSeekLearnsBothOfItsTargets) {
  ASSERT_TRUE(succeeds(lathe({"train", (source_dir() / "configs/deepseek.yaml").string(), "out=run", "device=cpu",
                              "model.layers=2", "data={train: train.txt, val: val.txt}", "schedule.warmup_steps=2",
                              "train={steps: 30, seq_len: 32, batch_size: 4, eval_tokens: 1024, threads: 1}"})));
  EXPECT_LT(column("val_loss").back(), 2.5);  // the text's byte frequencies alone give 2.9
  EXPECT_LT(column("mtp_loss").back(), 2.5);
}

// Cut down to a size that trains in a moment. bench/state_precision.py makes the comparison on real text, to 2%. A run
// this short is noisier: any rounding moves Scion's loss by about that much.
TEST_F(ReadyConfigs, EveryRuleHasOneThatLearnsAsWellWithNarrowState) {
  for (const RuleInfo& rule : rule_catalog()) {
    const auto final_loss = [&](const std::string& state) {
      const Outcome outcome =
          lathe({"train", (source_dir() / "configs/optimizers" / (rule.name + ".yaml")).string(), "--restart",
                 "device=cpu", "model={layers: 1, dim: 64, heads: 2, hidden: 64}",
                 "data={train: train.txt, val: val.txt}", "schedule.warmup_steps=5", "optimizer.state_dtype=" + state,
                 "train={steps: 100, seq_len: 8, batch_size: 16, eval_tokens: 1024, threads: 1}"});
      EXPECT_TRUE(succeeds(outcome));
      EXPECT_TRUE(mentions(read("runs/" + rule.name + "/config.yaml"), {"name: " + rule.name}));
      return column("val_loss", "runs/" + rule.name).at(0);
    };
    const double exact = final_loss("fp32");
    EXPECT_LT(exact, 2.5) << rule.name;  // the text's byte frequencies alone give 2.9
    for (const char* state : {"bf16", "int8"}) {
      EXPECT_NEAR(final_loss(state) / exact, 1, 0.05) << rule.name << " in " << state;
    }
  }
}

}  // namespace
}  // namespace lathe
