#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdlib>

#include "tests/apps/workspace.h"
#include "tests/data/shard_files.h"

namespace lathe {
namespace {

using Train = Workspace;
using Values = std::vector<double>;
using Steps = std::vector<int64_t>;

TEST_F(Train, LearnsFromAUniformGuessAndLogsEveryStep) {
  const Outcome outcome = train({"train.steps=150", "train.eval_every=100", "optimizer.name=muon",
                                 "optimizer.fallback.lr=1e-2", "train.checkpoint_every=0"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_TRUE(mentions(outcome.out, {"10.8K parameters", "muon", "adamw", "step 150/150", "tokens/s", "left"}));
  EXPECT_EQ(outcome.out.find_first_of("\r\x1b"), std::string::npos);
  EXPECT_EQ(column("step"), one_to(150));
  EXPECT_NEAR(column("loss")[0], std::log(256.0), 0.05);
  // Knowing only how often each letter occurs gives about 2.9.
  ASSERT_EQ(column("val_loss").size(), 2);
  EXPECT_LT(column("val_loss")[1], 1.5);
}

TEST_F(Train, MetricsFollowFromTheSettings) {
  ASSERT_TRUE(succeeds(train({"train.grad_clip=0.25", "train.peak_flops=1e9", "train.eval_every=3"})));
  // 6 FLOPs for each weight in a matmul, and 12 T dim for attention.
  const double flops_per_token = 6 * (4 * 16 * 16 + 3 * 16 * 32 + 256 * 16) + 12 * 16 * 16;
  for (const Record& step : records("run/metrics.jsonl")) {
    EXPECT_EQ(step["tokens"], 64 * step["step"]);
    EXPECT_NEAR(step["clip_factor"], 0.25 / step["grad_norm"], 1e-5);
    EXPECT_NEAR(step["tokens_per_s"] * step["step_ms"] / 64e3, 1, 1e-2);
    EXPECT_NEAR(step["mfu"], step["tokens_per_s"] * flops_per_token / 1e9, 1e-6);
    EXPECT_GT(step["step_ms"], step["optimizer_ms"]);
    EXPECT_GT(step["peak_memory_bytes"], 16 * 10800);  // weights, gradients and two moments
    EXPECT_EQ(step.has("val_loss"), step["step"] == 3 || step["step"] == 6 || step["step"] == 8);
  }
  const Values lr = column("lr");
  EXPECT_DOUBLE_EQ(lr[0], 0.005);
  EXPECT_DOUBLE_EQ(lr[1], 0.01);
  EXPECT_NEAR(lr[6], 2 * lr[7], 1e-12);  // a line that would reach 0 at step 9
}

TEST_F(Train, AccumulationGivesTheWholeBatchsGradient) {
  ASSERT_TRUE(succeeds(train({"train.eval_tokens=240", "train.batch_size=8"})));
  ASSERT_TRUE(
      succeeds(train({"train.eval_tokens=240", "train.batch_size=8", "train.micro_batch_size=2", "out=split"})));
  for (const char* key : {"loss", "grad_norm", "val_loss"}) {
    const Values whole = column(key);
    const Values split = column(key, "split");
    EXPECT_TRUE(is_close({split.begin(), split.end()}, {whole.begin(), whole.end()}, 1e-5)) << key;
  }
  EXPECT_LT(column("peak_memory_bytes", "split").back(), column("peak_memory_bytes").back());
}

TEST_F(Train, EverySettingOfTheRunChangesItsWeights) {
  dir.write("other.txt", sentences(400, 3));
  const std::vector<Words> variants = {{},
                                       {"seed=2"},
                                       {"data.train=other.txt"},
                                       {"data.shuffle=false"},
                                       {"data.synthetic_tokens=1000", "model.vocab_size=256"},
                                       {"data.synthetic_tokens=2000", "model.vocab_size=256"},
                                       {"train.steps=7"},
                                       {"train.tokens=300"},
                                       {"train.stop_after=7"},
                                       {"train.seq_len=8"},
                                       {"train.batch_size=2"},
                                       {"train.grad_clip=0.1"},
                                       {"train.precision=bf16"},
                                       {"train.precision=fp8"},
                                       {"train.precision=bf16", "train.master_weights=false"},
                                       {"schedule.name=cosine"},
                                       {"schedule.warmup_fraction=0.5"},
                                       {"optimizer.weight_decay=0.5"},
                                       {"model.tie_embeddings=true"}};
  std::map<std::string, Words> seen;
  for (const Words& variant : variants) {
    ASSERT_TRUE(succeeds(train(variant + Words{"--restart", "train.checkpoint_every=0"})));
    const auto [earlier, is_new] = seen.emplace(final_bits(), variant);
    EXPECT_TRUE(is_new) << testing::PrintToString(variant) << " equals " << testing::PrintToString(earlier->second);
  }
}

TEST_F(Train, LayoutAndLoggingChangeTheRunFolderButNoBit) {
  ASSERT_TRUE(succeeds(train({"model.layers=4", "train.threads=3", "out=plain"})));
  const Outcome outcome =
      train({"model.layers=4", "train.recompute=true", "train.threads=3", "train.eval_every=0", "train.eval_tokens=32",
             "train.checkpoint_every=1", "train.keep_last=3", "train.param_metrics_every=3", "dist.zero_stage=2"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(final_bits(), final_bits("plain"));
  EXPECT_TRUE(mentions(outcome.out, {"3 threads"}));
  EXPECT_LT(column("peak_memory_bytes")[0], column("peak_memory_bytes", "plain")[0]);
  ASSERT_EQ(column("val_loss").size(), 1);
  EXPECT_NE(column("val_loss").back(), column("val_loss", "plain").back());
  EXPECT_EQ(checkpoints(), (Steps{6, 7, 8}));

  const std::vector<Record> params = records("run/param_metrics.jsonl");
  ASSERT_EQ(params.size(), 2);
  EXPECT_EQ(params[1]["step"], 6);
  double squares = 0;
  for (const auto& [key, value] : params[1].numbers) squares += key.ends_with(".grad_norm") ? value * value : 0;
  EXPECT_NEAR(std::sqrt(squares), column("grad_norm")[5], 1e-5);
}

TEST_F(Train, TheResolvedConfigRerunsAsItIs) {
  ASSERT_TRUE(succeeds(train({"train.tokens=400", "optimizer.name=muon", "schedule.warmup_fraction=0.3",
                              "data.val={a: val.txt}", "model.arch=gpt2"})));
  EXPECT_EQ(checkpoints().back(), 7);  // 400 / 64, rounded up
  const std::string resolved = read("run/config.yaml");
  EXPECT_TRUE(mentions(resolved, {"vocab_size: 256", "precision: fp32", "tokenizer: bytes", "keep_last: 2"}));
  std::filesystem::rename(dir / "run", dir / "first");
  ASSERT_TRUE(succeeds(lathe({"train", "first/config.yaml"})));
  expect_same_run("run", "first");
  EXPECT_EQ(read("run/config.yaml"), resolved);
}

TEST_F(Train, EachStartIsRecorded) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=3"})));
  ASSERT_TRUE(succeeds(train({"device=reference"})));
  const std::vector<Record> starts = records("run/starts.jsonl");
  ASSERT_EQ(starts.size(), 2);
  EXPECT_EQ(starts[0].texts.at("device"), "cpu");
  EXPECT_EQ(starts[1].texts.at("device"), "reference");
  EXPECT_EQ(starts[1]["from_step"], 3);
  EXPECT_EQ(starts[0]["world_size"], 1);
  EXPECT_EQ(starts[0]["data.train.tokens"], read("train.txt").size());
  EXPECT_NE(starts[0].texts.at("data.train.checksum"), starts[0].texts.at("data.val.checksum"));
  EXPECT_TRUE(starts[0].texts.upper_bound("libraries.")->first.starts_with("libraries."));
  EXPECT_TRUE(mentions(lathe({"--version"}).out, {starts[0].texts.at("commit"), starts[0].texts.at("lathe_version")}));
}

TEST_F(Train, NamedValidationSetsAreLoggedApartAndAveraged) {
  dir.write("digits.txt", std::string(100, '7'));
  ASSERT_TRUE(succeeds(train({"out=single"})));
  ASSERT_TRUE(succeeds(train({"data.val={prose: val.txt, digits: digits.txt}"})));
  EXPECT_EQ(column("val_loss_prose"), column("val_loss", "single"));
  EXPECT_GT(column("val_loss_digits")[1], column("val_loss_prose")[1]);
  EXPECT_DOUBLE_EQ(column("val_loss")[1], (column("val_loss_prose")[1] + column("val_loss_digits")[1]) / 2);
}

TEST_F(Train, AValidationWithoutDataIsRefusedUnlessItIsDeclined) {
  dir.write("bare.yaml", "{out: run, device: cpu, model: {layers: 1, dim: 8, heads: 1}, data: {train: train.txt}}");
  const Words bare = {"train", "bare.yaml", "train={steps: 4, seq_len: 8}"};
  for (const std::string key : {"train.eval_every", "train.eval_tokens"}) {
    EXPECT_TRUE(fails(2, lathe(bare + Words{key + "=100"}), {key, "data.val=null"}));
  }
  dir.write("asking.yaml", "extends: bare.yaml\ntrain: {steps: 4, seq_len: 8, eval_every: 3}");
  EXPECT_TRUE(fails(2, lathe({"train", "asking.yaml"}), {"asking.yaml:2: train.eval_every"}));
  EXPECT_FALSE(exists("run"));

  EXPECT_TRUE(mentions(lathe({"train", "asking.yaml", "data.val=null", "train.stop_after=1"}).out, {"val: none"}));
  EXPECT_TRUE(succeeds(lathe({"train", "asking.yaml", "train.stop_after=2"})));
  EXPECT_TRUE(fails(2, lathe({"train", "run/config.yaml", "train.eval_every=1"}), {"no data.val"}));
  EXPECT_TRUE(succeeds(lathe({"train", "run/config.yaml", "out=again"})));
}

TEST_F(Train, ARunThatIsCutShortToItsStepIsValidatedThereAndFinished) {
  ASSERT_TRUE(succeeds(train({"schedule.name=constant", "train.stop_after=3"})));
  ASSERT_TRUE(succeeds(train({"schedule.name=constant", "train.steps=3"})));
  ASSERT_TRUE(succeeds(train({"schedule.name=constant", "train.steps=3", "out=unbroken"})));
  expect_same_run("run", "unbroken");
  EXPECT_EQ(read("run/status"), "finished\n");
}

TEST_F(Train, ANewEpochIsAnnounced) {
  dir.write("train.txt", sentences(20, 1).substr(0, 10 * 16 + 1));
  EXPECT_TRUE(mentions(train().out, {"3.2 epochs", "step 3 is in epoch 2", "step 6 is in epoch 3"}));
  EXPECT_EQ(column("epoch"), (Values{1, 1, 2, 2, 2, 3, 3, 4}));
}

TEST_F(Train, ShardsTrainLikeTheSameTokensAsTextAndImplyTheirVocabulary) {
  const std::string text = read("train.txt");
  dir.write("shards/train_0.bin", gpt2_shard({text.begin(), text.begin() + 1000}));
  dir.write("shards/train_1.bin", gpt2_shard({text.begin() + 1000, text.end()}));
  dir.write("llama.bin", llama3_shard({text.begin(), text.end()}));
  ASSERT_TRUE(succeeds(train({"out=text"})));
  ASSERT_TRUE(succeeds(train({"data.train=shards/train_*.bin", "data.tokenizer=bytes"})));
  expect_same_run("run", "text");

  const Words brief = {"--restart", "data.val=null", "train.steps=2", "train.batch_size=1", "model.dim=4"};
  EXPECT_TRUE(mentions(train(brief + Words{"data.train=shards/train_0.bin"}).out, {"vocabulary 50257"}));
  EXPECT_TRUE(mentions(train(brief + Words{"data.train=llama.bin"}).out, {"vocabulary 128256"}));
}

TEST_F(Train, ANonFiniteGradientStopsTheRunAndLeavesItsCheckpoint) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=4"})));
  const auto before = snapshot("run/checkpoints");
  EXPECT_TRUE(fails(1, train({"optimizer.lr=1e30", "--force"}),
                    {"step 6", "not finite", "step_00000004 is intact", "train.max_skipped_steps"}));
  EXPECT_EQ(snapshot("run/checkpoints"), before);
  const Record last = records("run/metrics.jsonl").back();
  EXPECT_TRUE(std::isnan(last["grad_norm"]));
  EXPECT_EQ(last["skipped"], 1);

  ASSERT_TRUE(succeeds(train()));
  ASSERT_TRUE(succeeds(train({"out=unbroken"})));
  expect_same_run("run", "unbroken");
}

TEST_F(Train, SkippedStepsChangeNothingAndAreCountedAcrossAResume) {
  const Words settings = {"optimizer.lr=1e30", "train.max_skipped_steps=3"};
  ASSERT_TRUE(succeeds(train(settings + Words{"train.stop_after=1"})));
  const std::string bits = final_bits();
  EXPECT_TRUE(fails(0, train(settings + Words{"train.stop_after=3"}), {"step 3", "skipped the update (2 in a row"}));
  EXPECT_EQ(final_bits(), bits);
  EXPECT_TRUE(fails(1, train(settings), {"step 5", "diverged"}));
}

TEST_F(Train, AStateTypeThatReachesNoSlotIsWarnedOf) {
  const auto warnings = [&](const std::string& keys) {
    const Outcome outcome = train({"optimizer={" + keys + "}", "train.steps=1", "--restart"});
    EXPECT_TRUE(succeeds(outcome));
    return outcome.err;
  };
  EXPECT_TRUE(mentions(warnings("name: lion, state_dtype: {m: bf16, v: int8}"), {"state_dtype.v has no effect"}));
  EXPECT_TRUE(mentions(warnings("name: adam_mini, state_dtype: {v: int8}"), {"state_dtype.v has no effect"}));
  EXPECT_TRUE(mentions(warnings("name: sgd, momentum: 0, state_dtype: int8"), {"state_dtype has no effect"}));
  // Its fallback has a v.
  EXPECT_FALSE(mentions(warnings("name: muon, state_dtype: {m: bf16, v: int8}"), {"no effect"}));
}

TEST_F(Train, ATinyClipFactorIsWarnedOfOnce) {
  const Outcome outcome = train({"train.grad_clip=1e-9"});
  EXPECT_TRUE(fails(0, outcome, {"step 1", "clipping scales it"}));
  EXPECT_EQ(outcome.err.find("clipping"), outcome.err.rfind("clipping"));
}

TEST_F(Train, ATerminalGetsABarAndAnUnknownPeakNoMfu) {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY);
  if (screen < 0) GTEST_SKIP() << "this system has no pseudo-terminals";
  ASSERT_EQ(unlockpt(screen), 0);
  const int terminal = open(ptsname(screen), O_WRONLY | O_NOCTTY);
  Process process(dir.path(), {"train", "tiny.yaml", "device=reference"}, {.stdout_to = terminal});
  close(terminal);
  std::string shown;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = ::read(screen, buffer.data(), buffer.size())) > 0;)
    shown.append(buffer.data(), count);
  close(screen);
  EXPECT_TRUE(succeeds(process.wait()));
  EXPECT_TRUE(mentions(shown, {"\r\x1b[K8/8 [====", "=] loss", "tokens/s  MFU unknown  0s left"}));
  EXPECT_TRUE(column("mfu").empty());
}

}  // namespace
}  // namespace lathe
