// train.batch_ramp.
#include "apps/train/batch_sizes.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

using Values = std::vector<double>;

TEST(BatchSizes, RiseByTheFirstAndEndOnTheTokenOfARunWithoutARamp) {
  for (const int64_t from : {1, 2, 3, 6}) {
    for (int64_t length = 1; length <= 2000; length += 37) {
      const BatchSizes sizes(12, 5, BatchRamp{from, length});
      const int64_t end = (length + 59) / 60 * 60;
      ASSERT_EQ(sizes.after(0), from);
      ASSERT_EQ(sizes.ramp_end(), end);
      int64_t steps = 0;
      int64_t tokens = 0;
      for (int64_t last = from; tokens < 2400; ++steps, tokens += 5 * last) {
        ASSERT_EQ(sizes.tokens_after(0, steps), tokens);
        ASSERT_EQ(sizes.steps_until(0, tokens), steps);
        ASSERT_GE(sizes.after(tokens), last);
        last = sizes.after(tokens);
        ASSERT_EQ(last % from, 0);
        ASSERT_EQ(last == 12, tokens >= end);
      }
      ASSERT_EQ(tokens, 2400);
    }
  }
}

class Ramp : public Workspace {
 protected:
  const Words budget{"train.tokens=576", "train.batch_size=6", "train.seq_len=8"};
  const Words ramp = budget + Words{"train.batch_ramp={from: 2, tokens: 192}"};
  // Batches of 2 and of 4 sequences take 96 tokens each.
  const Values tokens{16, 32, 48, 64, 80, 96, 128, 160, 192, 240, 288, 336, 384, 432, 480, 528, 576};
};

TEST_F(Ramp, KeepsTheBudgetAndTheScheduleFollowsTheTokens) {
  const Outcome outcome = train(ramp + Words{"optimizer.weight_decay={from: 0, to: 0.1, fraction: 1}"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_TRUE(mentions(outcome.out, {"17 steps of up to 6 x 8", "576 tokens in all", "over the first 192 tokens"}));
  EXPECT_EQ(column("tokens"), tokens);
  EXPECT_EQ(records("run/starts.jsonl").at(0)["planned_tokens"], 576);
  EXPECT_TRUE(mentions(read("run/config.yaml"), {"    steps: 17\n"}));
  double before = 0;
  for (const Record& step : records("run/metrics.jsonl")) {
    // The warm-up takes two full batches.
    EXPECT_NEAR(step["lr"], 1e-2 * (before < 96 ? step["tokens"] / 96 : (576 - before) / 480), 1e-9);
    EXPECT_NEAR(step["tokens_per_s"] * step["step_ms"] / 1e3 / (step["tokens"] - before), 1, 0.05);
    before = step["tokens"];
  }
  EXPECT_TRUE(succeeds(lathe({"eval", "run"})));
}

// No weight moves, so a step's loss and gradient tell which samples it read, and how it weighed them.
TEST_F(Ramp, EachStepIsThatOfARunWithItsBatchSize) {
  const Words still = {"optimizer={name: sgd, lr: 1e-30}", "train.micro_batch_size=2"};
  ASSERT_TRUE(succeeds(train(still + ramp)));
  for (const int size : {2, 4, 6}) {
    const std::string run = std::to_string(size);
    ASSERT_TRUE(succeeds(train(still + budget + Words{"out=" + run, "train.batch_size=" + run})));
    for (const char* key : {"loss", "grad_norm"}) {
      const Values ramped = column(key);
      const Values fixed = column(key, run);
      for (size_t i = 0; i < tokens.size(); ++i) {
        if (tokens[i] - (i > 0 ? tokens[i - 1] : 0) != 8 * size) continue;
        EXPECT_EQ(ramped.at(i), fixed.at(static_cast<size_t>(tokens[i] / 8 / size) - 1)) << key << " " << i;
      }
    }
  }
}

TEST_F(Ramp, ResumesBitForBitAndMayBeDroppedOnceItIsOver) {
  const Words fixed = {"train.micro_batch_size=2"};
  ASSERT_TRUE(succeeds(train(ramp + Words{"out=whole"})));
  ASSERT_TRUE(succeeds(train(ramp + Words{"train.stop_after=3"})));
  ASSERT_TRUE(succeeds(lathe({"report", "run", "--to", "report"})));
  EXPECT_TRUE(mentions(read("report/results.csv"), {"stopped,1,576,3,48,"}));
  ASSERT_TRUE(succeeds(lathe({"train", "run/config.yaml", "train.stop_after=8"})));
  EXPECT_TRUE(fails(2, train(budget + fixed), {"train.batch_ramp.from: 2 -> null", "--force"}));
  ASSERT_TRUE(succeeds(train(ramp + Words{"train.stop_after=9"})));
  ASSERT_TRUE(succeeds(train(budget + fixed)));
  expect_same_run("run", "whole");
}

TEST_F(Ramp, ASweepsArmGetsTheBudgetOfTheOthers) {
  dir.write("sweep.yaml", "extends: tiny.yaml\nsweep: {arms: {ramp: {train.batch_ramp: {from: 2, tokens: 128}}}}");
  const Outcome outcome = lathe({"sweep", "sweep.yaml", "--dry-run"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_TRUE(mentions(outcome.out, {"512     1       10"}));  // tokens, seed, and 4 + 6 steps
}

TEST_F(Ramp, OneThatCannotWorkIsRefused) {
  EXPECT_TRUE(fails(2, train({"train.batch_ramp={from: 2, tokens: 64}"}), {"set train.tokens=512"}));
  EXPECT_TRUE(fails(2, train(budget + Words{"train.batch_ramp.from=2"}), {"needs from and tokens"}));
  EXPECT_TRUE(fails(2, train(ramp + Words{"train.batch_ramp.from=4"}), {"divide it"}));
  EXPECT_TRUE(fails(2, train(ramp + Words{"train.batch_ramp.from=6"}), {"below train.batch_size = 6"}));
  EXPECT_TRUE(fails(2, train(ramp + Words{"train.tokens=100"}), {"shorten the ramp"}));
  EXPECT_TRUE(fails(2, train(ramp + Words{"train.micro_batch_size=3"}), {"does not divide train.batch_ramp.from = 2"}));
  const Outcome plan = lathe(Words{"plan", "tiny.yaml", "--world-size", "3"} + ramp);
  EXPECT_TRUE(fails(0, plan, {"train.batch_ramp.from = 2 is not a multiple of the 3 ranks"}));
  EXPECT_TRUE(mentions(plan.out, {"rises from 3 sequences"}));
}

}  // namespace
}  // namespace lathe
