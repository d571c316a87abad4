// Keeping checkpoints along the way, using one of them, and branching a run from it.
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

TEST_F(Branches, ABranchThatCannotWorkIsRefusedAndChangesNothing) {
  ASSERT_TRUE(succeeds(train()));
  const auto before = snapshot();
  const Words branch = {"out=branch", "train.resume_from=run"};
  const Words longer = branch + Words{"train.steps=10"};
  EXPECT_TRUE(fails(2, train(branch), {"train.steps = 8 leaves nothing to train"}));
  EXPECT_TRUE(fails(2, train(longer + Words{"train.stop_after=2"}), {"train.stop_after = 2 leaves nothing"}));
  EXPECT_TRUE(fails(2, train(longer + Words{"optimizer.name=muon"}), {"updated by adamw there", "undo that change"}));
  EXPECT_TRUE(fails(2, train(longer + Words{"model.dim=32"}), {"in this model"}));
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
