// Mixtures of experts through the commands.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/apps/workspace.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

using MoeRun = Workspace;

double mean_of_last(const std::vector<double>& values, int count) {
  return std::accumulate(values.end() - count, values.end(), 0.0) / count;
}

TEST_F(MoeRun, LogsTheLoadAndKeepsAuxiliaryTermsOutOfTheLoss) {
  const Words moe = {"model.layers=3", "model.moe={experts: 3, top_k: 2, dense_layers: 1}", "train.micro_batch_size=2"};
  ASSERT_TRUE(succeeds(train(moe + Words{"model.moe.aux_loss=0", "out=plain"})));
  ASSERT_TRUE(succeeds(train(moe + Words{"model.moe={aux_loss: 1, z_loss: 1}"})));
  EXPECT_EQ(column("loss").at(0), column("loss", "plain").at(0));
  EXPECT_NE(column("loss").at(1), column("loss", "plain").at(1));

  const Record first = records("run/metrics.jsonl").at(0);
  EXPECT_NEAR(first["aux_loss"], 2, 0.1) << "top_k, for a router that knows nothing";
  EXPECT_NEAR(first["z_loss"], std::pow(std::log(3), 2), 0.1);
  double busiest = 0;
  for (const int layer : {0, 1}) {
    const auto load = [&](int expert) { return first[fmt::format("expert_load.{}.{}", layer, expert)]; };
    EXPECT_EQ(load(0) + load(1) + load(2), 2 * first["tokens"]);
    busiest = std::max({busiest, load(0), load(1), load(2)});
  }
  EXPECT_FALSE(first.has("expert_load.2.0"));
  EXPECT_DOUBLE_EQ(first["max_load"], busiest / (2 * first["tokens"] / 3));
}

TEST_F(MoeRun, BothWaysOfBalancingLowerTheBusiestLoad) {
  const auto final_load = [&](const std::string& keys) {
    EXPECT_TRUE(
        succeeds(train({"--restart", "model.moe={experts: 8, top_k: 2, scores: sigmoid, " + keys + "}",
                        "train={steps: 150, batch_size: 16, eval_every: 0, checkpoint_every: 0, threads: 1}"})));
    return mean_of_last(column("max_load"), 20);
  };
  const double unbalanced = final_load("aux_loss: 0");
  EXPECT_LT(final_load("aux_loss: 0.1"), 0.75 * unbalanced);
  EXPECT_LT(final_load("bias_rate: 0.01"), 0.75 * unbalanced);
}

TEST_F(MoeRun, TheBiasIsSavedSoResumingAndEvaluatingSeeIt) {
  const Words moe = {"model.moe={experts: 4, bias_rate: 0.05}", "optimizer.name=muon", "train.precision=bf16"};
  ASSERT_TRUE(succeeds(train(moe + Words{"out=unbroken"})));
  ASSERT_TRUE(succeeds(train(moe + Words{"train.stop_after=3"})));
  ASSERT_TRUE(succeeds(train(moe)));
  expect_same_run("run", "unbroken");
  EXPECT_EQ(parse_json_lines(lathe({"eval", "run", "--json"}).out).at(0)["val_loss"], column("val_loss").back());
  EXPECT_TRUE(succeeds(lathe({"sample", "run", "--tokens", "40"})));
  const Words stilled = moe + Words{"model.moe.bias_rate=0", "train.steps=9", "--force"};
  EXPECT_TRUE(fails(2, train(stilled), {"routing_bias"}));
  EXPECT_TRUE(succeeds(train(stilled + Words{"model.moe.routing_bias=true"})));
}

TEST_F(MoeRun, TheMicroBatchMayChangeOnlyIfTheLossIgnoresIt) {
  const auto resume = [&](const std::string& scope) {
    const Words moe = {"model.moe.aux_scope=" + scope, "out=" + scope};
    EXPECT_TRUE(succeeds(train(moe + Words{"train.stop_after=2"})));
    return train(moe + Words{"train.micro_batch_size=2"});
  };
  EXPECT_TRUE(succeeds(resume("sequence")));
  EXPECT_TRUE(fails(2, resume("micro_batch"), {"train.micro_batch_size", "--force"}));
}

TEST_F(MoeRun, TheBillionParameterConfigsFitEightGpus) {
  for (const char* name : {"configs/moe-1b-muon.yaml", "configs/moe-1b-adamw.yaml"}) {
    const Outcome outcome = lathe({"plan", (source_dir() / name).string(), "--world-size", "8", "--json"});
    ASSERT_TRUE(succeeds(outcome));
    const Record plan = parse_json_lines(outcome.out).at(0);
    EXPECT_NEAR(plan["parameters"], 1e9, 0.1e9);
    EXPECT_EQ(plan["parameters"] - plan["active_parameters"], 18 * (32 - 4) * 3 * 512 * 1024);
    for (int rank = 0; rank < 8; ++rank) {
      const auto bytes = [&](const char* kind) { return plan[fmt::format("ranks.{}.{}_bytes", rank, kind)]; };
      EXPECT_LT(bytes("param") + bytes("grad") + bytes("state") + bytes("activation"), 72e9);
    }
    EXPECT_LT(plan["imbalance.optimizer_flops"], 1.05) << "experts are dealt out one by one";
  }
}

}  // namespace
}  // namespace lathe
