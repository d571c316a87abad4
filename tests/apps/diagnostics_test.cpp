// train.diagnostics_every, in one process.
#include <cmath>

#include "apps/train/log/diagnostics_line.h"
#include "tests/apps/diagnostics_case.h"

namespace lathe {
namespace {

class DiagnosedRun : public Workspace {
 protected:
  std::vector<double> logged(const std::string& key, const std::string& run = "run") const {
    std::vector<double> values;
    for (const Record& line : records(run + "/diagnostics.jsonl")) {
      if (line.has(key)) values.push_back(line[key]);
    }
    return values;
  }

  // How many values TensorBoard gets under the tag.
  int events_with(const std::string& tag, const std::string& run) const {
    int count = 0;
    for (const auto& file : std::filesystem::directory_iterator(dir / run)) {
      const std::string events = file.path().extension() == ".lathe" ? read(file.path()) : "";
      for (size_t at = events.find(tag); at != std::string::npos; at = events.find(tag, at + 1)) ++count;
    }
    return count;
  }

  const Words every_two = {"train.diagnostics_every=2"};
};

TEST_F(DiagnosedRun, MatchesNumPyHoweverTheBatchIsSplit) {
  for (const Words& settings :
       {Words{}, Words{"train.micro_batch_size=1", "train.recompute=true"}, Words{"device=reference"}}) {
    ASSERT_TRUE(succeeds(lathe(diagnostics_case() + settings)));
    expect_numpys_diagnostics(read("run/diagnostics.jsonl"));
  }
}

TEST_F(DiagnosedRun, HasTheBitsOfOneWithout) {
  const std::vector<Words> cases = {
      {"model={layers: 2, mtp: {layers: 1}, moe: {experts: 4, top_k: 2, bias_rate: 0.1}}", "train.recompute=true"},
      {"model.init_std=0.5", "optimizer={name: muon, qk_clip: 2, weight_ema: 0.5, state_dtype: int8}"},
      {"optimizer={name: sophia, hessian_interval: 2}", "model.tie_embeddings=true", "dist.reproducible=true",
       "train.micro_batch_size=1"},
      {"train={precision: bf16, master_weights: false}", "optimizer.groups=[{match: head.weight, freeze: true}]"},
      {"optimizer.name=schedule_free", "schedule.name=constant",
       "train={steps: null, tokens: 512, batch_ramp: {from: 1, tokens: 128}}"}};
  for (const Words& settings : cases) {
    SCOPED_TRACE(settings[0]);
    ASSERT_TRUE(succeeds(train(settings + Words{"--restart", "out=plain"})));
    ASSERT_TRUE(succeeds(train(settings + Words{"--restart", "train.diagnostics_every=1"})));
    expect_same_run("run", "plain");
    EXPECT_EQ(column("max_logit"), column("max_logit", "plain"));
    EXPECT_EQ(logged("tokens"), column("tokens"));
    EXPECT_FALSE(exists("plain/diagnostics.jsonl") || exists("run/param_metrics.jsonl"));
  }
}

TEST_F(DiagnosedRun, KeepsEachLineOnceThroughResumesAndBranches) {
  const Words both = every_two + Words{"train.param_metrics_every=3"};
  ASSERT_TRUE(succeeds(train(both + Words{"out=unbroken"})));
  EXPECT_EQ(logged("step", "unbroken"), (std::vector<double>{2, 4, 6, 8}));
  EXPECT_EQ(count_lines("unbroken/param_metrics.jsonl"), 2);

  ASSERT_TRUE(succeeds(train(both + Words{"train.stop_after=6"})));
  std::filesystem::remove_all(dir / "run/checkpoints/step_00000006");  // so that steps 5 and 6 are taken again
  ASSERT_TRUE(succeeds(train(both + Words{"out=branch", "train.resume_from=run"})));
  ASSERT_TRUE(succeeds(train(both)));
  EXPECT_EQ(read("run/diagnostics.jsonl"), read("unbroken/diagnostics.jsonl"));
  EXPECT_EQ(read("branch/diagnostics.jsonl"), read("unbroken/diagnostics.jsonl"));
  for (const char* run : {"unbroken", "branch"}) EXPECT_EQ(events_with("stable_rank/head.weight", run), 4) << run;

  ASSERT_TRUE(succeeds(train({"--restart", "train.stop_after=4"})));
  EXPECT_FALSE(exists("run/diagnostics.jsonl"));
  ASSERT_TRUE(succeeds(train(every_two)));
  EXPECT_EQ(logged("step"), (std::vector<double>{6, 8}));
}

TEST_F(DiagnosedRun, ABatchOfOneHasNoNoise) {
  ASSERT_TRUE(succeeds(train(every_two + Words{"train.batch_size=1"})));
  EXPECT_EQ(logged("layers.activation_rms.0").size(), 4);
  EXPECT_FALSE(mentions(read("run/diagnostics.jsonl"), {"noise"}));
}

TEST_F(DiagnosedRun, LogsTheStepsOnWhichItDiverges) {
  EXPECT_TRUE(
      fails(1, train({"optimizer.lr=1e30", "train.max_skipped_steps=1", "train.diagnostics_every=1"}), {"diverged"}));
  EXPECT_EQ(logged("step"), column("step"));
  const Record last = records("run/diagnostics.jsonl").back();
  EXPECT_TRUE(std::isnan(last["noise.scale"]) && std::isnan(last["params.head.weight.spectral_norm"]));
  EXPECT_FALSE(last.has("params.head.weight.update_over_weight"));
}

TEST(DiagnosticsAsScalars, NamesEachValueAndPassesOverDamage) {
  EXPECT_EQ(
      diagnostics_as_scalars(
          R"({"step":2,"layers":{"max_logit":[1.5,null]},"params":{"a.b":{"stable_rank":3}},"noise":{"scale":4}})"),
      R"({"layers/max_logit/0":1.5,"layers/max_logit/1":null,"stable_rank/a.b":3,"noise/scale":4})");
  for (const char* damaged : {R"({"step":2,"lay)", R"({"layers":7,"params":{"a":{"b":[]}},"noise":"x"})"}) {
    EXPECT_EQ(diagnostics_as_scalars(damaged), "{}");
  }
}

}  // namespace
}  // namespace lathe
