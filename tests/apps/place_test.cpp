// A run's budget, schedule and place in the data, when a resume or a branch changes the batch or the data.
#include <algorithm>

#include "dist/checkpoint/manifest.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

using Values = std::vector<double>;

Values slice(const Values& values, int first, int count) {
  return {values.begin() + first, values.begin() + first + count};
}

class Place : public Workspace {
 protected:
  Place() { dir.write("other.txt", sentences(300, 7)); }

  // No weight moves, so a step's loss tells which samples it read.
  Outcome read_data(const Words& arguments) const {
    return train(Words{"optimizer={name: sgd, lr: 1e-30}", "schedule.name=constant"} + arguments);
  }

  // A warm-up over 256 tokens, and then a line down to 0 at 1024.
  void expect_lr_to_follow_tokens(const std::string& run) const {
    double before = 0;
    for (const Record& step : records(run + "/metrics.jsonl")) {
      const double factor = before < 256 ? std::min(step["tokens"] / 256, 1.0) : (1024 - before) / 768;
      EXPECT_NEAR(step["lr"], 1e-2 * factor, 1e-9) << run << ", step " << step["step"];
      before = step["tokens"];
    }
  }

  const Words budget{"train.tokens=1024", "schedule.warmup_steps=4"};
};

TEST_F(Place, ABudgetAndItsScheduleOutlastChangesOfTheBatch) {
  ASSERT_TRUE(succeeds(train(budget + Words{"train.stop_after=2"})));
  const Words from_its_file = {"train", "run/config.yaml", "--force"};
  ASSERT_TRUE(succeeds(lathe(from_its_file + Words{"train.seq_len=8", "train.stop_after=8"})));
  const Words large = budget + Words{"train.batch_size=12"};
  ASSERT_TRUE(succeeds(train(large + Words{"out=branch", "train.resume_from=run"})));
  ASSERT_TRUE(succeeds(train(large + Words{"--force", "train.stop_after=9"})));
  ASSERT_TRUE(succeeds(train(large)));
  for (const std::string run : {"run", "branch"}) {
    EXPECT_EQ(column("tokens", run), (Values{64, 128, 160, 192, 224, 256, 288, 320, 512, 704, 896, 1088}));
    expect_lr_to_follow_tokens(run);
    EXPECT_EQ(read(run + "/status"), "finished\n");
    EXPECT_TRUE(records(run + "/metrics.jsonl").back().has("val_loss"));
    EXPECT_EQ(records(run + "/starts.jsonl").back()["planned_steps"], 12);
    EXPECT_EQ(records(run + "/starts.jsonl").back()["planned_tokens"], 1088);
  }
  EXPECT_TRUE(fails(2, train(budget + Words{"out=late", "train.resume_from=run", "train.batch_size=1"}),
                    {"train.tokens = 1024 leaves nothing to train"}));
}

TEST_F(Place, AKeysFractionIsOfTheStepsAtTheFirstBatch) {
  const Words scheduled = budget + Words{"optimizer.weight_decay={from: 0, to: 0.1, fraction: 0.5}"};
  ASSERT_TRUE(succeeds(train(scheduled + Words{"train.stop_after=2"})));
  ASSERT_TRUE(succeeds(train(scheduled + Words{"train.batch_size=8", "--force", "train.stop_after=3"})));
  ASSERT_TRUE(succeeds(train(scheduled + Words{"train.batch_size=8"})));
  EXPECT_TRUE(mentions(read("run/config.yaml"), {"    steps: 8\n"}));  // half of 1024 / 64
}

// Release 0.1.0 stored a budget as steps: here 1024 / 128, although two smaller batches had come before.
TEST_F(Place, ARunThatStoredItsBudgetAsStepsKeepsThem) {
  ASSERT_TRUE(succeeds(train({"train.steps=16", "train.stop_after=2"})));
  ASSERT_TRUE(succeeds(train({"train.steps=8", "train.batch_size=8", "--force", "train.stop_after=3"})));
  ASSERT_TRUE(succeeds(train({"train.tokens=1024", "train.batch_size=8"})));
  EXPECT_EQ(column("tokens", "run").back(), 2 * 64 + 6 * 128);
}

// The warm-up takes 4 steps of the first batch, which is 256 tokens. The larger batch takes the whole budget in 3.
TEST_F(Place, AWsdWarmUpIsCheckedAgainstTheFirstBatch) {
  const Words wsd = budget + Words{"schedule={name: wsd, decay_fraction: 0.75}"};
  const Words large = wsd + Words{"train.batch_size=24"};
  EXPECT_TRUE(fails(2, train(large), {"schedule.decay_fraction", "schedule.warmup_steps"}));
  EXPECT_FALSE(exists("run"));

  ASSERT_TRUE(succeeds(train(wsd + Words{"train.stop_after=2"})));
  const Outcome branch = train(large + Words{"out=branch", "train.resume_from=run"});
  ASSERT_TRUE(succeeds(branch));
  EXPECT_FALSE(mentions(branch.err, {"warmup_steps"}));
  ASSERT_TRUE(succeeds(train(large + Words{"--force", "train.stop_after=3"})));
  ASSERT_TRUE(succeeds(lathe({"train", "run/config.yaml", "train.stop_after=null"})));
  for (const std::string run : {"run", "branch"}) {
    EXPECT_EQ(column("tokens", run), (Values{64, 128, 512, 896, 1280}));
    expect_lr_to_follow_tokens(run);
    EXPECT_TRUE(succeeds(lathe({"eval", run})));
  }
}

TEST_F(Place, ABudgetGivesTheBitsOfItsSteps) {
  ASSERT_TRUE(succeeds(train({"out=steps", "schedule.name=cosine"})));
  ASSERT_TRUE(succeeds(train({"schedule.name=cosine", "train.stop_after=3"})));
  ASSERT_TRUE(succeeds(train({"schedule.name=cosine", "train.tokens=500"})));
  expect_same_run("run", "steps");
}

TEST_F(Place, ALengthInStepsKeepsItsStepsAndItsRates) {
  ASSERT_TRUE(succeeds(train({"out=unchanged"})));
  ASSERT_TRUE(succeeds(train({"train.stop_after=3"})));
  ASSERT_TRUE(succeeds(train({"train.batch_size=1", "train.stop_after=5", "--force"})));
  ASSERT_TRUE(succeeds(train({"train.batch_size=1"})));
  EXPECT_EQ(column("tokens"), (Values{64, 128, 192, 208, 224, 240, 256, 272}));
  EXPECT_EQ(column("lr"), column("lr", "unchanged"));
}

TEST_F(Place, NewDataIsReadFromItsStart) {
  ASSERT_TRUE(succeeds(read_data({"out=fresh", "data.train=other.txt"})));
  ASSERT_TRUE(succeeds(read_data({"train.stop_after=3"})));
  ASSERT_TRUE(succeeds(read_data({"out=branch", "train.resume_from=run", "data.train=other.txt"})));
  dir.write("train.txt", read("other.txt"));
  ASSERT_TRUE(succeeds(read_data({"train.stop_after=5", "--force"})));
  ASSERT_TRUE(succeeds(read_data({})));
  for (const char* run : {"run", "branch"}) {
    EXPECT_EQ(slice(column("loss", run), 3, 5), slice(column("loss", "fresh"), 0, 5)) << run;
  }
}

TEST_F(Place, DataThatMovedOrWasMendedKeepsItsPlace) {
  ASSERT_TRUE(succeeds(read_data({"out=unbroken"})));
  const std::string sound = read("train.txt");
  dir.write("train.txt", sound.substr(0, sound.size() - 1) + "#");
  ASSERT_TRUE(succeeds(read_data({"train.stop_after=3"})));
  dir.write("train.txt", sound);
  ASSERT_TRUE(succeeds(read_data({"train.stop_after=5", "--force"})));
  dir.write("moved.txt", sound);
  ASSERT_TRUE(succeeds(read_data({"data.train=moved.txt", "--force"})));
  EXPECT_EQ(slice(column("loss"), 3, 5), slice(column("loss", "unbroken"), 3, 5));
}

// An epoch has 192 tokens, so the change comes a third into the second.
TEST_F(Place, AnotherSequenceLengthGoesOnFromTheSameToken) {
  dir.write("train.txt", sentences(20, 1).substr(0, 193));
  const Words longer = {"data.shuffle=false", "train.seq_len=32", "train.batch_size=2"};
  ASSERT_TRUE(succeeds(read_data(longer + Words{"out=fresh"})));
  ASSERT_TRUE(succeeds(read_data({"data.shuffle=false", "train.stop_after=4"})));
  ASSERT_TRUE(succeeds(read_data(longer + Words{"--force"})));
  EXPECT_EQ(slice(column("loss"), 4, 4), slice(column("loss", "fresh"), 4, 4));
  EXPECT_EQ(column("epoch"), (Values{1, 1, 1, 2, 2, 2, 3, 3}));
}

// Alone for 5 samples, then 3 of 6, then 6 of 8.
TEST_F(Place, EachSourceOfAMixtureGoesOnWhereItWas) {
  const auto read_until = [&](int step, const Words& settings) {
    const Words length = {"train.batch_size=1", "train.steps=" + std::to_string(step), "--force"};
    ASSERT_TRUE(succeeds(read_data(length + settings)));
  };
  const auto mixed = [](const std::string& weight) {
    return Words{"data.train={new: {files: other.txt, weight: 1}, old: {files: train.txt, weight: " + weight + "}}"};
  };
  read_until(14, {"out=old"});
  read_until(5, mixed("0") + Words{"out=new"});
  read_until(5, {});
  read_until(8, mixed("1"));
  read_until(11, mixed("1"));
  read_until(19, mixed("3"));

  Values expected = column("loss", "old");
  for (const double loss : column("loss", "new")) expected.push_back(loss);
  Values losses = column("loss");
  std::ranges::sort(expected);
  std::ranges::sort(losses);
  EXPECT_EQ(losses, expected);
  EXPECT_EQ(read_manifest(dir / "run/checkpoints/step_00000019").position.sources.at("data.train.old").earlier_samples,
            8);
}

// Lion moves each weight by its learning rate.
TEST_F(Place, TheFallbackMayFollowAScheduleOfItsOwn) {
  const Words settings = {
      "optimizer={name: lion, weight_decay: 0, fallback_roles: [head], fallback: {name: lion, lr: 0.04}}",
      "optimizer.lr=0.01", "schedule={name: constant, fallback: {name: linear, warmup_steps: 0}}", "train.tokens=256",
      "train.param_metrics_every=1"};
  ASSERT_TRUE(succeeds(train(settings + Words{"train.stop_after=1"})));
  EXPECT_TRUE(fails(2, train(settings + Words{"train.tokens=512"}), {"train.tokens: 256 -> 512"}));
  ASSERT_TRUE(succeeds(train(settings)));
  const std::vector<Record> steps = records("run/param_metrics.jsonl");
  for (int i = 0; i < 4; ++i) {
    EXPECT_NEAR(steps.at(i)["params.final_norm.weight.update_rms"], i == 0 ? 0.005 : 0.01, 1e-6);
    EXPECT_NEAR(steps.at(i)["params.head.weight.update_rms"], 0.01 * (4 - i), 1e-6);
    EXPECT_NEAR(column("fallback_lr").at(i), 0.01 * (4 - i), 1e-9);
  }
  EXPECT_TRUE(fails(2, train({"out=other", "schedule.fallback.name=constant"}), {"adamw has no fallback"}));
}

}  // namespace
}  // namespace lathe
