// The whole command on the emulated GPU, beside the ordinary one on the CPU.
#include "tests/apps/diagnostics_case.h"
#include "tests/apps/workspace.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

class EmulatedCommand : public Workspace {
 protected:
  Launch on_gpu(const Words& environment = {}) const {
    return {
        .environment = environment + Words{"XDG_CACHE_HOME=" + (dir / "cache").string(), "ASAN_OPTIONS=detect_leaks=0"},
        .program = "lathe_emulated"};
  }

  // The head's matmuls are just large enough to be timed.
  const Words timed{"device=cuda", "model={vocab_size: 2048, dim: 256, heads: 8, tie_embeddings: true}",
                    "train={steps: 2, seq_len: 16, batch_size: 16}", "data.val=null", "optimizer={name: sgd, lr: 0.1}"};
};

TEST_F(EmulatedCommand, TheQuickstartLearnsItsTextAsOnTheCpu) {
  const auto losses_on = [&](const std::string& device, const Launch& launch) {
    const Words arguments{"train",
                          "configs/quickstart.yaml",
                          "out=" + (dir / device).string(),
                          "device=" + device,
                          "train={steps: 6, batch_size: 1, eval_tokens: 128}",
                          "schedule.warmup_steps=1"};
    const Outcome outcome = Process(source_dir(), arguments, launch).wait();
    EXPECT_TRUE(succeeds(outcome));
    EXPECT_EQ(outcome.out.find("fast paths taken: cudnn_attention") != std::string::npos, device == "cuda");
    EXPECT_EQ(outcome.err.find("FAST PATH"), std::string::npos) << outcome.err;
    std::vector<double> losses = column("loss", device);
    losses.push_back(column("val_loss", device).at(0));
    return losses;
  };
  const std::vector<double> expected = losses_on("cpu", {});
  const std::vector<double> got = losses_on("cuda", on_gpu());
  ASSERT_EQ(got.size(), 7);
  for (size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], expected.at(i), 0x1p-8 * expected[i]) << i;
  EXPECT_LT(got.back(), got[0] - 0.5);
}

TEST_F(EmulatedCommand, AResumeAndABranchKeepTheRunsKernelsWhateverTheClockSays) {
  const auto train_where_fastest = [&](int algorithm, const Words& arguments) {
    fs::remove_all(dir / "cache");
    ASSERT_TRUE(succeeds(train(timed + arguments, on_gpu({"LATHE_FASTEST_ALGORITHM=" + std::to_string(algorithm)}))));
  };
  train_where_fastest(3, {"out=unbroken"});
  train_where_fastest(3, {"train.stop_after=1"});
  train_where_fastest(1, {"out=branch", "train.resume_from=run"});
  train_where_fastest(1, {});
  EXPECT_EQ(final_bits("run"), final_bits("unbroken"));
  EXPECT_EQ(final_bits("branch"), final_bits("unbroken"));
  train_where_fastest(1, {"--restart"});
  EXPECT_NE(final_bits("run"), final_bits("unbroken"));
}

TEST_F(EmulatedCommand, DiagnosticsMatchNumPyAndChangeNoBit) {
  ASSERT_TRUE(succeeds(lathe(diagnostics_case() + Words{"device=cuda", "train.precision=fp32"}, on_gpu())));
  expect_numpys_diagnostics(read("run/diagnostics.jsonl"));
  const Words bf16 = {"device=cuda", "train.steps=2", "data.val=null", "--restart"};
  ASSERT_TRUE(succeeds(train(bf16 + Words{"out=plain"}, on_gpu())));
  ASSERT_TRUE(succeeds(train(bf16 + Words{"train.diagnostics_every=1"}, on_gpu())));
  expect_same_run("run", "plain");
}

TEST_F(EmulatedCommand, ReproducibleModeTimesNothing) {
  ASSERT_TRUE(succeeds(train(timed + Words{"dist.reproducible=true", "train.steps=1"}, on_gpu())));
  EXPECT_FALSE(exists("cache") || exists("run/kernel_choices"));
}

TEST_F(EmulatedCommand, BenchTimesTheStepWithoutEachPathThatItTakes) {
  const Outcome outcome = lathe(
      {"bench", "tiny.yaml", "device=cuda", "model={arch: gpt2, vocab_size: 256}", "--fast-paths", "--seconds", "0"},
      on_gpu());
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_TRUE(mentions(outcome.out, {"as configured", "without cudnn_attention", "deterministic_attention=false",
                                     "without gelu_epilogue"}));
  EXPECT_EQ(outcome.out.find("cutlass"), std::string::npos);
  EXPECT_TRUE(fails(2, lathe({"bench", "tiny.yaml", "device=cpu", "--fast-paths"}), {"--fast-paths", "device=cuda"}));
}

TEST_F(EmulatedCommand, TrainRefusesAWorkspaceThatDoesNotFitAndNamesTheSetting) {
  const Words long_context{"device=cuda",
                           "train={seq_len: 20000, batch_size: 1, eval_tokens: 20000}",
                           "data.val=null",
                           "data.train=null",
                           "data.synthetic_tokens=30000",
                           "model.vocab_size=256"};
  EXPECT_TRUE(fails(2, train(long_context, on_gpu()), {"too large", "train.deterministic_attention=false"}));
}

}  // namespace
}  // namespace lathe
