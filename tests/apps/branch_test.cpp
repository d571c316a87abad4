// Keeping checkpoints along the way, using one of them, and branching a run from it.
#include <cmath>

#include "dist/checkpoint/manifest.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

using Steps = std::vector<int64_t>;
class Branches : public Workspace {};

TEST_F(Branches, KeepEverySavesItsStepsAndSparesThem) {
  const Words keeping = {"train.steps=11", "train.keep_every=3", "train.keep_last=1"};
  ASSERT_TRUE(succeeds(train(keeping + Words{"train.stop_after=5"})));
  EXPECT_EQ(checkpoints(), (Steps{3, 5}));
  EXPECT_TRUE(fails(2, train(keeping + Words{"train.keep_every=0"}), {"train.keep_every: 3 -> 0", "--force"}));
  ASSERT_TRUE(succeeds(train(keeping)));
  EXPECT_EQ(checkpoints(), (Steps{3, 6, 9, 11}));
}

TEST_F(Branches, StepChoosesACheckpoint) {
  ASSERT_TRUE(succeeds(train()));
  const Record early = parse_json_lines(lathe({"eval", "run", "--step", "4", "--json"}).out).at(0);
  EXPECT_EQ(early["step"], 4);
  EXPECT_EQ(early["val_loss"], column("val_loss")[0]);
  const std::string text = lathe({"sample", "run", "--step", "4"}).out;
  EXPECT_EQ(text, lathe({"sample", "run/checkpoints/step_00000004"}).out);
  EXPECT_NE(text, lathe({"sample", "run"}).out);
  EXPECT_TRUE(fails(2, lathe({"eval", "run", "--step", "5"}), {"no checkpoint of step 5", "use 4 or 8"}));

  dir.write("run/checkpoints/step_00000008/weights-00000.safetensors", "");
  EXPECT_TRUE(fails(2, lathe({"eval", "run", "--step", "8"}), {"step_00000008", "0 bytes"}));
}

// Until its decay begins, wsd is the constant schedule. So the branch must be the run that had wsd all along.
TEST_F(Branches, ACooldownFromAConstantRunIsTheRunThatHadItFromTheStart) {
  const Words soap = {"optimizer.name=soap", "train.param_metrics_every=2"};
  const Words cooldown = soap + Words{"schedule.name=wsd", "schedule.decay_fraction=0.5", "train.steps=10"};
  ASSERT_TRUE(succeeds(train(cooldown + Words{"out=whole"})));
  ASSERT_TRUE(succeeds(train(soap + Words{"schedule.name=constant"})));
  const auto before = snapshot();

  const Words branch = cooldown + Words{"out=branch", "train.resume_from=run/checkpoints/step_00000004"};
  const Outcome first = train(branch + Words{"train.stop_after=6"});
  ASSERT_TRUE(succeeds(first));
  EXPECT_TRUE(mentions(first.out, {"branching from run/checkpoints/step_00000004", "schedule.name: constant -> wsd"}));
  EXPECT_EQ(snapshot(), before);

  std::filesystem::remove_all(dir / "run");
  ASSERT_TRUE(succeeds(train(branch)));
  expect_same_run("branch", "whole");
  EXPECT_EQ(read("branch/param_metrics.jsonl"), read("whole/param_metrics.jsonl"));
}

TEST_F(Branches, ARunFolderStandsForItsLastCheckpoint) {
  ASSERT_TRUE(succeeds(train()));
  dir.write("other.txt", sentences(50, 9));
  ASSERT_TRUE(succeeds(train({"out=longer", "train.resume_from=run", "train.steps=10", "data.train=other.txt"})));
  EXPECT_EQ(records("longer/starts.jsonl").at(0)["from_step"], 8);
  EXPECT_EQ(checkpoints("longer"), (Steps{8, 10}));
  EXPECT_EQ(column("step", "longer"), one_to(10));
}

TEST_F(Branches, ALinkLeadsToItsRunAndOtherDataIsReported) {
  ASSERT_TRUE(succeeds(train()));
  std::filesystem::create_directory_symlink("run/checkpoints/step_00000004", dir / "best");
  dir.write("train.txt", sentences(400, 3));
  EXPECT_TRUE(mentions(train({"out=branch", "train.resume_from=best/"}).out, {"data.train: the content changed"}));
  EXPECT_EQ(column("step", "branch"), one_to(8));
}

// Adam's first update is lr sign(g), but only with zero moments and the bias corrections of step 1.
TEST_F(Branches, AnotherOptimizerKeepsTheWeightsAndTakesItsFirstStep) {
  const Words constant = {"schedule={name: constant, warmup_steps: 0}", "train.param_metrics_every=1"};
  ASSERT_TRUE(succeeds(train(constant + Words{"optimizer={name: lion, lr: 1e-3}"})));
  const Outcome outcome = train(constant + Words{"out=branch", "train.resume_from=run/checkpoints/step_00000004",
                                                 "optimizer={eps: 1e-20, weight_decay: 0}"});
  EXPECT_TRUE(fails(0, outcome, {"state starts afresh", "had lion with m", "now has adamw", "again at step 5"}));
  EXPECT_EQ(column("loss", "branch").at(4), column("loss").at(4));
  EXPECT_NEAR(records("branch/param_metrics.jsonl").at(4)["params.head.weight.update_rms"], 1e-2, 1e-6);
  EXPECT_EQ(read_manifest(dir / "branch/checkpoints/step_00000008").optimizer_steps, 4);
  EXPECT_TRUE(mentions(lathe({"report", "run", "branch", "--to", "report"}).out, {"new optimizer after step 4"}));
}

TEST_F(Branches, ANewOptimizerResumesWithItsStateAndItsKeySchedules) {
  ASSERT_TRUE(succeeds(train()));
  for (const std::string length : {"train.steps=18", "train.tokens=1152"}) {
    const Words branch = {"train.resume_from=run", length,
                          "optimizer={name: soap, beta1: {from: 0.5, to: 0.9, fraction: 0.5}}"};
    ASSERT_TRUE(succeeds(train(branch + Words{"out=whole", "--restart"})));
    ASSERT_TRUE(succeeds(train(branch + Words{"out=broken", "--restart", "train.stop_after=10"})));
    const Outcome resumed = train(branch + Words{"out=broken"});
    ASSERT_TRUE(succeeds(resumed));
    EXPECT_EQ(resumed.err.find("afresh"), std::string::npos);
    expect_same_run("broken", "whole");
    EXPECT_TRUE(mentions(read("broken/config.yaml"), {"    steps: 5\n"}));  // half of 18 - 8
    EXPECT_EQ(records("broken/starts.jsonl").back()["optimizer_from_step"], 8);
  }
}

TEST_F(Branches, StateIsKeptWholeOrNotAtAllAndNeverLostInPlace) {
  const Words muon = {"optimizer.name=muon", "train.steps=3"};
  ASSERT_TRUE(succeeds(train(muon + Words{"train.stop_after=2"})));
  const auto updates_after = [&](const std::string& change) {
    EXPECT_TRUE(succeeds(train(muon + Words{"out=branch", "train.resume_from=run", "--restart", change})));
    return read_manifest(dir / "branch/checkpoints/step_00000003").optimizer_steps;
  };
  for (const char* change : {"optimizer.momentum=0.8", "optimizer.state_dtype=bf16"}) {
    EXPECT_EQ(updates_after(change), 3) << change;
  }
  for (const char* change : {"optimizer.fallback.name=lion", "optimizer.state_dtype=int8",
                             "optimizer.groups=[{roles: [norm], freeze: true}]"}) {
    EXPECT_EQ(updates_after(change), 1) << change;
    EXPECT_TRUE(fails(2, train(muon + Words{"--force", change}), {"undo that change", "train.resume_from"}));
  }
}

TEST_F(Branches, ABranchThatCannotWorkIsRefusedAndChangesNothing) {
  ASSERT_TRUE(succeeds(train()));
  const auto before = snapshot();
  const Words branch = {"out=branch", "train.resume_from=run"};
  const Words longer = branch + Words{"train.steps=10"};
  EXPECT_TRUE(fails(2, train(branch), {"train.steps = 8 leaves nothing to train"}));
  EXPECT_TRUE(fails(2, train(longer + Words{"train.stop_after=2"}), {"train.stop_after = 2 leaves nothing"}));
  EXPECT_TRUE(fails(2, train(longer + Words{"model.dim=32"}), {"in this model", "undo that change"}));
  EXPECT_TRUE(fails(2, train(longer + Words{"train.resume_from=nowhere"}), {"resume_from = nowhere holds no"}));
  EXPECT_TRUE(fails(2, train(longer + Words{"train.resume_from=val.txt"}), {"resume_from = val.txt holds no"}));
  EXPECT_TRUE(fails(2, train({"train.resume_from=run/checkpoints/step_00000004", "--restart"}), {"own `out`"}));
  std::filesystem::create_directory_symlink("run/checkpoints/step_00000004", dir / "best");
  EXPECT_TRUE(fails(2, train({"train.resume_from=best", "--restart"}), {"own `out`"}));
  EXPECT_FALSE(exists("branch"));
  EXPECT_EQ(snapshot(), before);
}

}  // namespace
}  // namespace lathe
