#include <sched.h>

#include <algorithm>
#include <numbers>

#include "dist/checkpoint/manifest.h"
#include "tests/ranks/cluster.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Together = Cluster;

std::vector<float> floats(const std::vector<double>& values) { return {values.begin(), values.end()}; }

class MovedRun : public Cluster, public testing::WithParamInterface<Words> {};

// Five micro-batches, and six of validation with a short last one, leave some ranks idle in a round.
TEST_P(MovedRun, FromThreeRanksToFourToTwoEndsOnTheUnbrokenRunsBits) {
  const Words settings =
      GetParam() + Words{"dist.reproducible=true", "train.batch_size=10", "train.micro_batch_size=2",
                         "train.eval_tokens=176",  "train.eval_every=2",  "model.layers=2",
                         "model.dim=48",           "model.hidden=70",     "train.param_metrics_every=4"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=unbroken"})));
  const Outcome first = train(settings + Words{"dist.zero_stage=3", "train.stop_after=3"}, on_ranks(3));
  ASSERT_TRUE(succeeds(first));
  EXPECT_TRUE(mentions(first.out, {"ZeRO stage 3, reproducible", "1 rank is idle"}));
  ASSERT_TRUE(
      succeeds(train(settings + Words{"dist.zero_stage=1", "dist.shard_size=2", "train.stop_after=6"}, on_ranks(4))));
  ASSERT_TRUE(succeeds(train(settings + Words{"dist.zero_stage=2", "train.threads=2"}, on_ranks(2))));
  expect_same_bits("run", "unbroken");
  EXPECT_EQ(read("run/param_metrics.jsonl"), read("unbroken/param_metrics.jsonl"));
  EXPECT_EQ(lathe({"eval", "run", "--json"}).out, lathe({"eval", "unbroken", "--json"}).out);
  for (const std::string run : {"run", "unbroken"}) {
    ASSERT_TRUE(succeeds(lathe({"export", run, "--state", "--to", run + "-state"})));
  }
  EXPECT_TRUE(read("run-state/optimizer.safetensors") == read("unbroken-state/optimizer.safetensors"));
}

INSTANTIATE_TEST_SUITE_P(
    , MovedRun,
    testing::Values(
        Words{"optimizer={name: muon, state_dtype: int8}", "train.precision=bf16"},
        Words{"optimizer={name: adam_mini, partition: tensor, groups: [{roles: [norm], freeze: true}]}",
              "model.arch=gpt2"},
        Words{"optimizer={name: soap, precondition_frequency: 4, max_precond_dim: 100}",
              "model.moe={experts: 5, bias_rate: 0.01, aux_loss: 0.01}"},
        Words{"optimizer.name=muon", "model={arch: deepseek_v3, latent: {query_rank: 10}, mtp: {layers: 2}}",
              "model.moe={experts: 6, top_k: 2, groups: 3, top_groups: 2, dense_layers: 1}"},
        Words{"optimizer={name: muon, qk_clip: 0.001}", "model={latent: {}, mtp: {}, base_layers: 1}"},
        Words{"optimizer={name: sophia, hessian_interval: 2}", "train={document_mask: true, end_of_text: 32}"},
        Words{"optimizer.name=muon", "model={arch: nanogpt, window: 5, z_loss: 0.01}"}));

// Without dist.reproducible, on uneven shards, and with both stops between SOAP's refreshes.
TEST_F(Together, TheSameLayoutResumesOnItsOwnBits) {
  for (const std::string stage : {"0", "1", "2", "3"}) {
    SCOPED_TRACE("stage " + stage);
    const Words settings = {"dist.zero_stage=" + stage, "train.batch_size=6", "train.micro_batch_size=1",
                            "model.hidden=70", "optimizer={name: soap, precondition_frequency: 3}"};
    ASSERT_TRUE(succeeds(train(settings + Words{"out=unbroken" + stage}, on_ranks(3))));
    for (const char* stop : {"train.stop_after=2", "train.stop_after=5", "train.stop_after=null"}) {
      ASSERT_TRUE(succeeds(train(settings + Words{"out=run" + stage, stop}, on_ranks(3))));
    }
    expect_same_bits("run" + stage, "unbroken" + stage);
  }
}

class BatchRamp : public Cluster, public testing::WithParamInterface<const char*> {};

// The steps have 1 to 4 micro-batches, so the ranks that are idle change within each leg.
TEST_P(BatchRamp, GivesOneProcesssBitsOnAnyRanks) {
  const Words settings = {"dist.reproducible=true",
                          "train.tokens=768",
                          "train.batch_size=8",
                          "train.micro_batch_size=2",
                          "train.batch_ramp={from: 2, tokens: 512}",
                          GetParam()};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=alone"})));
  for (const std::string stage : {"0", "1", "2", "3"}) {
    const Words moved = settings + Words{"out=run" + stage, "dist.zero_stage=" + stage};
    ASSERT_TRUE(succeeds(train(moved + Words{"train.stop_after=8"}, on_ranks(3))));
    ASSERT_TRUE(succeeds(train(moved, on_ranks(2))));
    expect_same_bits("run" + stage, "alone");
  }
}

INSTANTIATE_TEST_SUITE_P(, BatchRamp,
                         testing::Values("optimizer.name=adamw",
                                         "optimizer={name: sophia, hessian_interval: 2, qk_clip: 0.02}"));

TEST_F(Together, RanksWithoutAMicroBatchStillTakePart) {
  const Words settings = {"dist.reproducible=true", "train.micro_batch_size=4", "dist.zero_stage=0"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=alone"})));
  ASSERT_TRUE(succeeds(train(settings, on_ranks(3))));
  expect_same_bits("run", "alone");
}

// AdamW would show a second update of its state in a step, or a sum where the mean belongs.
TEST_F(Together, EightSamplesAtOnceOrInFourPairsAgreeAtEveryStage) {
  const Words settings = {"train.batch_size=8", "train.steps=4", "train.grad_clip=0"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=whole"})));
  for (const std::string stage : {"0", "1", "2", "3"}) {
    const Words split = {"out=" + stage, "dist.zero_stage=" + stage, "train.micro_batch_size=2"};
    ASSERT_TRUE(succeeds(train(settings + split, on_ranks(2))));
    EXPECT_EQ(read_manifest(dir / stage / "checkpoints/step_00000004").optimizer_steps, 4);
    for (const char* key : {"loss", "grad_norm", "val_loss"}) {
      EXPECT_TRUE(is_close(floats(column(key, stage)), floats(column(key, "whole")), 1e-4)) << key << " " << stage;
    }
  }
}

// The short source starts its second epoch in step 3, and the prose has a last micro-batch of one sample.
TEST_F(Together, AMixtureOfDataAndItsBitsPerByteDoNotDependOnTheRanks) {
  dir.write("short.txt", sentences(6, 3));
  dir.write("digits.txt", std::string(100, '7'));
  const Words settings = {"data.train={long: {files: train.txt, weight: 2}, short: {files: short.txt, weight: 1}}",
                          "data.val={prose: val.txt, digits: digits.txt}",
                          "train.eval_tokens=176",
                          "dist.reproducible=true",
                          "train.batch_size=10",
                          "train.micro_batch_size=2"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=alone"})));
  ASSERT_TRUE(succeeds(train(settings + Words{"train.stop_after=5", "dist.zero_stage=3"}, on_ranks(3))));
  ASSERT_TRUE(succeeds(train(settings, on_ranks(2))));
  expect_same_bits("run", "alone");
  EXPECT_GT(column("epoch").back(), 1);
  for (const char* key : {"epoch", "val_bpb", "val_bpb_prose", "val_bpb_digits"}) {
    EXPECT_EQ(column(key), column(key, "alone")) << key;
  }
  EXPECT_DOUBLE_EQ(column("val_bpb_prose").at(1),
                   column("val_loss_prose").at(1) / std::numbers::ln2);  // a byte a token
}

TEST_F(Together, TwoRanksTrainOneRunAndSpeakOnce) {
  const Words settings = {"train.peak_flops=1e9", "train.grad_clip=1e-9", "optimizer.eps=1e-20"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=alone"})));
  const Outcome outcome = train(settings, on_ranks(2));
  ASSERT_TRUE(succeeds(outcome));
  for (const char* key : {"step", "tokens", "loss", "grad_norm", "val_loss"}) {
    EXPECT_TRUE(is_close(floats(column(key)), floats(column(key, "alone")), 1e-4)) << key;
  }
  EXPECT_TRUE(mentions(outcome.out, {"2 through Open MPI", "ZeRO stage 1", "imbalance", "2 ranks on this host"}));
  EXPECT_EQ(count_of(outcome.out, "finished in"), 1);
  EXPECT_EQ(count_of(outcome.out, "\x1b"), 0);
  EXPECT_EQ(count_of(outcome.err, "clipping scales it"), 1);
  EXPECT_TRUE(mentions(read("run/config.yaml"), {"micro_batch_size: 2"}));
  EXPECT_EQ(read("run/status"), "finished\n");
  EXPECT_TRUE(exists("run/checkpoints/step_00000008/state-00001.safetensors"));

  const Record start = records("run/starts.jsonl").at(0);
  EXPECT_EQ(start["world_size"], 2);
  EXPECT_TRUE(mentions(start.texts.at("communicator"), {"Open MPI"}));
  const auto flops_per_token = [&](const std::string& run, int ranks) {
    return column("mfu", run)[0] * ranks * 1e9 / column("tokens_per_s", run)[0];
  };
  EXPECT_NEAR(flops_per_token("run", 2) / flops_per_token("alone", 1), 1, 1e-3);

  EXPECT_TRUE(succeeds(lathe({"sample", "run", "--tokens", "3"})));
  EXPECT_EQ(count_of(train(settings, on_ranks(2)).out, "already finished"), 1);
}

TEST_F(Together, OneRankGetsAllTheCoresAndTwoShareThem) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  for (const int ranks : {1, 2}) {
    const std::string threads = ", " + std::to_string(std::max(1, CPU_COUNT(&allowed) / ranks)) + " thread";
    EXPECT_TRUE(
        mentions(train({"--restart", "train.steps=2"}, on_ranks(ranks, "unset OMP_NUM_THREADS")).out, {threads}));
  }
  EXPECT_TRUE(mentions(train({"--restart", "train.steps=2", "train.threads=3"}, on_ranks(2)).out, {", 3 threads"}));
}

TEST_F(Together, ADamagedFileOfAnyRankSendsAllToTheCheckpointBefore) {
  const Words settings = {"dist.reproducible=true", "train.micro_batch_size=2"};
  ASSERT_TRUE(succeeds(train(settings + Words{"out=unbroken"})));
  ASSERT_TRUE(succeeds(train(settings + Words{"train.stop_after=6"}, on_ranks(2))));
  fs::resize_file(dir / "run/checkpoints/step_00000006/weights-00000.safetensors", 100);  // rank 1 checks this one
  const Outcome outcome = train(settings, on_ranks(2));
  EXPECT_TRUE(fails(0, outcome, {"damaged checkpoint", "step_00000006/weights-00000.safetensors"}));
  EXPECT_EQ(count_of(outcome.err, "warning"), 1);
  expect_same_bits("run", "unbroken");
}

TEST_F(Together, ACheckpointOfMoreFilesThanMayBeOpenStillLoads) {
  ASSERT_TRUE(succeeds(train({"train.batch_size=6", "train.steps=2", "model.dim=64"}, on_ranks(6))));
  ASSERT_TRUE(exists("run/checkpoints/step_00000002/state-00005.safetensors"));
  const Outcome outcome =
      lathe({"eval", "run", "--json"}, {.launcher = {"sh", "-c", R"(ulimit -n 12; exec "$0" "$@")"}});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_NEAR(parse_json_lines(outcome.out).at(0)["val_loss"], column("val_loss").back(), 1e-5);
}

TEST_F(Together, AReplayIsShardedAndWritesTheSingleProcesssWeights) {
  const Words replay = {"optim", "replay", source_dir() / "tests/data_files/golden/muon.safetensors", "device=cpu",
                        "dist.reproducible=true"};
  ASSERT_TRUE(succeeds(lathe(replay + Words{"--to", "alone"})));
  const Outcome outcome = lathe(replay + Words{"dist.zero_stage=3", "--to", "sharded"}, on_ranks(3));
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_TRUE(mentions(outcome.out, {"3 ranks at ZeRO stage 3"}));
  EXPECT_EQ(count_of(outcome.out, "checks passed"), 1);
  EXPECT_TRUE(read("sharded") == read("alone"));
  EXPECT_TRUE(fails(1, lathe(replay + Words{"optimizer.lr=1"}, on_ranks(2)), {"above the tolerance"}));
}

// The fixture is step 2 of 4, written by one process before checkpoints were sharded. That release went on to the
// losses below. Without its weights or its momentum they differ in the third digit.
class EarlierCheckpoint : public Cluster {
 protected:
  void SetUp() override {
    fs::create_directories(dir / "run");
    fs::copy(source_dir() / "tests/data_files/checkpoint_v1", dir / "run/checkpoints", fs::copy_options::recursive);
    dir.write("run/lathe.lock", "");
    dir.write("tiny.yaml", read("run/checkpoints/step_00000002/config.yaml"));
  }

  void expect_to_continue(const Launch& launch) const {
    ASSERT_TRUE(succeeds(train({"train.stop_after=null", "dist.zero_stage=3"}, launch)));
    EXPECT_TRUE(is_close(floats(column("loss")), {2.08087798f, 2.09675666f}, 2e-6));
  }
};

TEST_F(EarlierCheckpoint, LoadsInOneProcess) { expect_to_continue({}); }

TEST_F(EarlierCheckpoint, LoadsSharded) {
  skip_without_mpi();
  if (!IsSkipped()) expect_to_continue(on_ranks(3));
}

}  // namespace
}  // namespace lathe
