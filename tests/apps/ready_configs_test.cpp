// The configs that lathe ships.
#include <set>

#include "apps/sweep/config.h"
#include "apps/train/config_file.h"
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

TEST_F(ReadyConfigs, TheStudyTunesSixteenRulesWithWeightDecay) {
  std::set<std::string> rules;
  for (const Arm& arm : load_sweep_config(source_dir() / "configs/sweeps/cpu-study.yaml", {}).arms) {
    const RunConfig config = arm.config_at(arm.space.start, arm.budgets.back());
    EXPECT_GT(config.optimizer.main.weight_decay, 0) << arm.name;
    EXPECT_EQ(arm.space.axes.at(0).key(), "optimizer.lr") << arm.name;
    rules.insert(config.optimizer.main.name);
  }
  EXPECT_EQ(rules.size(), 16);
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
