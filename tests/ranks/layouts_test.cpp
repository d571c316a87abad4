// The command in pipelines and with expert parallelism.
#include <csignal>

#include "tests/ranks/cluster.h"

namespace lathe {
namespace {

class Layouts : public Cluster {
 protected:
  const Words moe = {"model={arch: deepseek_v3, layers: 3, mtp: {layers: 1}}",
                     "model.moe={experts: 4, top_k: 2, groups: 2, top_groups: 1, dense_layers: 1}",
                     "train.batch_size=8"};
  const Words mixed = {"dist.pipeline=2", "dist.pipeline_chunks=2", "dist.expert_parallel=2"};

  void expect_refusal(const Words& arguments, int ranks, std::initializer_list<std::string_view> parts) const {
    const Outcome outcome = ranks == 1 ? train(arguments) : train(arguments, on_ranks(ranks));
    EXPECT_TRUE(fails(2, outcome, parts));
    EXPECT_EQ(count_of(outcome.err, "error: "), 1) << outcome.err;
    EXPECT_FALSE(exists("run/config.yaml"));
  }
};

// Six micro-batches of validation with a short last one, and the choices' rows of other lengths, cross the cuts.
TEST_F(Layouts, ARunMovesThroughThemAndEndsOnTheUnbrokenRunsBits) {
  dir.write("choices.jsonl", R"({"context": "so", "label": 1, "choices": [" a", " a much longer one"]})"
                             "\n");
  const Words settings = moe + Words{"dist.reproducible=true",
                                     "train.micro_batch_size=2",
                                     "train.batch_size=10",
                                     "model.max_seq_len=32",
                                     "train.eval_tokens=176",
                                     "train.eval_every=2",
                                     "train.checkpoint_every=1",
                                     "train.param_metrics_every=2",
                                     "train.eval_choices=choices.jsonl",
                                     "train={document_mask: true, end_of_text: 32}",
                                     "optimizer={name: muon, weight_ema: 0.5}"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=unbroken"})));
  const Outcome first = train(settings + Words{"dist.pipeline=4", "train.stop_after=2"}, on_ranks(4));
  ASSERT_TRUE(succeeds(first));
  EXPECT_TRUE(mentions(first.out, {"4 pipeline stages of 1 rank", "the bubble adds 60% to a step of 5 rounds"}));
  ASSERT_TRUE(succeeds(
      train(settings + Words{"dist.expert_parallel=4", "dist.expert_capacity=1", "train.stop_after=4"}, on_ranks(4))));
  ASSERT_TRUE(succeeds(train(settings + mixed + Words{"dist.zero_stage=3", "train.recompute=true"}, on_ranks(4))));
  expect_same_bits("run", "unbroken");
  EXPECT_EQ(read("run/param_metrics.jsonl"), read("unbroken/param_metrics.jsonl"));
  for (const char* key : {"aux_loss", "mtp_loss", "max_load", "val_acc"})
    EXPECT_EQ(column(key), column(key, "unbroken")) << key;
  ASSERT_EQ(column("expert_waves").size(), 6);
  EXPECT_GT(column("expert_waves").front(), 1);
  EXPECT_EQ(column("expert_waves").back(), 1);

  // These take one process, whatever the run's layout.
  const Outcome evaluated = lathe({"eval", "run", "--json"});
  EXPECT_TRUE(succeeds(evaluated));
  EXPECT_EQ(evaluated.out, lathe({"eval", "unbroken", "--json"}).out);
  EXPECT_TRUE(succeeds(lathe({"sample", "run", "--tokens", "3"})));
  EXPECT_TRUE(succeeds(lathe({"export", "run", "--state", "--to", "state"})));
  EXPECT_TRUE(succeeds(lathe({"report", "run"})));
}

TEST_F(Layouts, SophiasHessianPassRunsThroughThePipeline) {
  const Words settings = {"model={arch: gpt2, layers: 2}", "dist.reproducible=true", "train.micro_batch_size=1",
                          "optimizer={name: sophia, hessian_interval: 2}"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=alone"})));
  ASSERT_TRUE(succeeds(train(settings + Words{"dist.pipeline=2", "dist.pipeline_cuts=[1]"}, on_ranks(2))));
  expect_same_bits("run", "alone");
}

TEST_F(Layouts, APipelineGetsManyMicroBatchesByDefault) {
  ASSERT_TRUE(succeeds(train({"dist.pipeline=2", "train.batch_size=36", "train.steps=3"}, on_ranks(2))));
  EXPECT_TRUE(mentions(read("run/config.yaml"), {"micro_batch_size: 4\n"}));
}

TEST_F(Layouts, OneThatCannotWorkIsRefusedWithTheValuesThatWould) {
  expect_refusal({"dist.pipeline=3"}, 4, {"dist.pipeline = 3", "4 ranks", "use 1 or 2, or"});
  expect_refusal(moe + Words{"dist.pipeline=2", "dist.expert_parallel=4"}, 4,
                 {"dist.expert_parallel = 4", "2 ranks of each pipeline stage", "1 or 2"});
  expect_refusal(moe + Words{"dist.expert_parallel=3", "train.batch_size=6"}, 3,
                 {"dist.expert_parallel = 3", "4 experts", "use 1"});
  expect_refusal({"dist.expert_parallel=2"}, 2, {"needs a model with experts"});
  expect_refusal({"dist.pipeline=2", "dist.shard_size=2"}, 2, {"dist.shard_size = 2", "1 rank of each pipeline stage"});
  expect_refusal({"dist.pipeline=2", "dist.pipeline_chunks=2"}, 2, {"dist.pipeline", "model.layers"});
  expect_refusal({"dist.pipeline=2", "dist.pipeline_cuts=[2]"}, 2, {"dist.pipeline_cuts", "model.layers"});
  expect_refusal({"dist.pipeline=2", "train.batch_size=3"}, 4, {"train.batch_size = 3", "2 ranks a stage", "2 or 4"});
  expect_refusal({"dist.pipeline=3", "dist.pipeline_cuts=[1, 1]"}, 1, {"dist.pipeline_cuts", "2 rising layer numbers"});
  expect_refusal({"dist.pipeline=2", "dist.pipeline_cuts=[-1]"}, 1, {"dist.pipeline_cuts", "'-1'"});
  expect_refusal({"dist.pipeline_chunks=2"}, 1, {"dist.pipeline_chunks", "no effect"});
  expect_refusal({"dist.expert_capacity=3"}, 1, {"dist.expert_capacity", "no effect"});
  expect_refusal({"dist.expert_capacity=0.5"}, 1, {"dist.expert_capacity", "at least 1"});
}

TEST_F(Layouts, ARankThatDiesOrHangsEndsAllAndLosesNothingSaved) {
  const Words endless = moe + mixed + Words{"train.steps=1e8", "train.checkpoint_every=0"};
  ASSERT_TRUE(succeeds(train(endless + Words{"train.stop_after=2"}, on_ranks(4))));
  const auto before = snapshot("run/checkpoints");
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const int logged = count_lines("run/metrics.jsonl");
    Process process(dir.path(), Words{"train", "tiny.yaml", "dist.timeout_s=4"} + endless, on_ranks(4));
    ASSERT_TRUE(process.wait_until([&] { return count_lines("run/metrics.jsonl") >= logged + 2; }));
    kill(process_of(3), signal);
    EXPECT_TRUE(signal == SIGKILL ? fails(128 + SIGKILL, process.wait(), {"rank 3"})
                                  : fails(1, process.wait(), {"waited 4 s", "stalled"}));
    EXPECT_EQ(snapshot("run/checkpoints"), before);
  }
  EXPECT_TRUE(succeeds(train(moe + Words{"train.steps=1e8", "train.checkpoint_every=0", "train.stop_after=3"})));
  EXPECT_EQ(column("step"), one_to(3));
}

}  // namespace
}  // namespace lathe
