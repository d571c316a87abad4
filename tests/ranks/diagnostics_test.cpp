// train.diagnostics_every, in every layout.
#include "tests/apps/diagnostics_case.h"
#include "tests/ranks/cluster.h"

namespace lathe {
namespace {

class DiagnosedLayouts : public Cluster {
 protected:
  // Ranks cut the embedding, and the experts' matrices, into several shards.
  const Words model = {"model={layers: 2, dim: 32, hidden: 160, vocab_size: 700, tie_embeddings: true, init_std: 0.1}",
                       "model={mtp: {layers: 1}, moe: {experts: 4, top_k: 2, bias_rate: 0.01}}", "data.val=null",
                       "train={steps: 4, diagnostics_every: 1}"};
  const Words pipeline = {"dist.pipeline=2", "dist.pipeline_chunks=2"};
};

// Each half of the batch leaves some ranks without a sample.
TEST_F(DiagnosedLayouts, ReproducibleModeMatchesNumPy) {
  const Words layout = {"dist={reproducible: true, zero_stage: 3, expert_parallel: 2}", "train.micro_batch_size=1"};
  ASSERT_TRUE(succeeds(lathe(diagnostics_case() + layout, on_ranks(4))));
  expect_numpys_diagnostics(read("run/diagnostics.jsonl"));
}

// Each half is a whole micro-batch and a short one.
TEST_F(DiagnosedLayouts, ReproducibleModeGivesTheBitsOfOneProcess) {
  const Words settings =
      model + Words{"dist.reproducible=true", "train={batch_size: 6, micro_batch_size: 2, precision: bf16}",
                    "optimizer.groups=[{match: 'blocks.0.attention.*', freeze: true}]"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=alone"})));
  ASSERT_TRUE(succeeds(train(settings + Words{"out=plain", "train.diagnostics_every=0"})));
  ASSERT_TRUE(succeeds(train(settings + Words{"dist.zero_stage=1", "train.stop_after=1"}, on_ranks(3))));
  ASSERT_TRUE(succeeds(train(
      settings + Words{"dist={zero_stage: 2, shard_size: 2, expert_parallel: 2}", "train.stop_after=2"}, on_ranks(4))));
  ASSERT_TRUE(succeeds(train(settings + pipeline + Words{"dist={zero_stage: 3, expert_parallel: 2}"}, on_ranks(4))));
  EXPECT_EQ(read("run/diagnostics.jsonl"), read("alone/diagnostics.jsonl"));
  expect_same_bits("run", "plain");
}

TEST_F(DiagnosedLayouts, TheDefaultModeAgreesToRoundingAndKeepsItsBits) {
  const Words settings =
      model + Words{"--restart", "train={steps: 2, batch_size: 6}", "optimizer={name: sgd, lr: 0.1}"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=alone"})));
  const std::vector<std::pair<int, Words>> layouts = {
      {2, {"dist.zero_stage=0"}},
      {2, {"dist.zero_stage=2", "train.micro_batch_size=1"}},
      {3, {"dist.zero_stage=3"}},
      {4, pipeline + Words{"dist={zero_stage: 1, expert_parallel: 2}"}}};
  for (const auto& [ranks, layout] : layouts) {
    SCOPED_TRACE(layout.back());
    ASSERT_TRUE(succeeds(train(settings + layout, on_ranks(ranks))));
    expect_same_diagnostics(read("run/diagnostics.jsonl"), read("alone/diagnostics.jsonl"));
  }
  ASSERT_TRUE(
      succeeds(train(settings + layouts.back().second + Words{"out=plain", "train.diagnostics_every=0"}, on_ranks(4))));
  expect_same_bits("run", "plain");
}

}  // namespace
}  // namespace lathe
