// optim list, optim replay and bench optim.
#include <cmath>

#include "optim/rule.h"
#include "runtime/device.h"
#include "runtime/io/safetensors.h"
#include "tests/apps/workspace.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

using OptimList = Workspace;

TEST_F(OptimList, ShowsEveryRuleWithItsKeysGranularityAndBytes) {
  const std::string all = lathe({"optim", "list"}).out;
  for (const RuleInfo& rule : rule_catalog()) EXPECT_TRUE(mentions(all, {rule.name, rule.summary}));
  EXPECT_TRUE(mentions(lathe({"optim", "list", "adamw"}).out,
                       {"beta2: 0.95", "element", "8.00 in fp32, 4.00 in bf16, 2.12 in int8"}));
  EXPECT_TRUE(mentions(lathe({"optim", "list", "adam_mini"}).out, {"row, head block for query"}));
  EXPECT_TRUE(mentions(lathe({"optim", "list", "soap"}).out, {"QL (fp32)", "24.00 in fp32, 20.00 in bf16"}));
  EXPECT_TRUE(lathe({"optim", "list", "muonw"}).out.starts_with("muon (or muonw)"));
  EXPECT_TRUE(fails(2, lathe({"optim", "list", "moun"}), {"moun", "muon"}));
}

class OptimReplay : public Workspace {
 protected:
  static Device& cpu() { return open_device(DeviceKind::cpu); }
  static NamedTensor pair(const std::string& name, float first, float second) {
    return {name, Tensor::from_floats(cpu(), {2}, std::vector{first, second})};
  }

  // Two steps of plain descent at a learning rate of 0.5, which end at (0, -1).
  void write_case(std::vector<NamedTensor> more) const {
    more.insert(more.end(), {pair("init/w", 2, 2), pair("grad/1/w", 1, 2), pair("grad/2/w", 3, 4)});
    write_safetensors(dir / "case", more,
                      {{"optimizer", "{name: sgd, lr: 0.5, momentum: 0}"},
                       {"params", R"([{"name": "w", "role": "mlp"}])"},
                       {"steps", "2"},
                       {"tolerance", "1e-3"}});
  }

  Outcome replay(const Words& arguments = {}, const Launch& launch = {}) const {
    return lathe(Words{"optim", "replay", "case", "device=cpu"} + arguments, launch);
  }
  std::vector<float> result(const std::string& name) const {
    return SafetensorsFile(dir / "result").read(name, cpu()).to_floats();
  }
};

TEST_F(OptimReplay, PassesEveryRecordedCase) {
  int cases = 0;
  for (const auto& file : std::filesystem::directory_iterator(source_dir() / "tests/data_files/golden")) {
    if (file.path().extension() != ".safetensors") continue;
    const Outcome outcome = lathe({"optim", "replay", file.path().string()});
    EXPECT_TRUE(succeeds(outcome));
    EXPECT_TRUE(mentions(outcome.out, {"checks passed", "worst error"}));
    ++cases;
  }
  EXPECT_GE(cases, 33);
}

TEST_F(OptimReplay, NamesTheStepAndParameterThatFail) {
  write_case({pair("param/1/w", 1.5f, 1), pair("param/2/w", 2, -1)});
  EXPECT_TRUE(fails(1, replay({"--to", "result"}), {"0.667, at step 2 in w", "0.001"}));  // off by 2, of 3 moved
  EXPECT_TRUE(exists("result"));
  write_case({pair("param/1/w", 1.5f, 1), pair("param/2/w", NAN, -1)});
  const Outcome outcome = replay();
  EXPECT_TRUE(fails(1, outcome, {"step 2 in w"}));
  EXPECT_TRUE(mentions(outcome.out, {"1 of 2", "nan"}));
}

TEST_F(OptimReplay, WritesEveryStepAndMergesOverridesAsTrainingDoes) {
  write_case({});
  EXPECT_TRUE(fails(2, replay(), {"no expected values", "--to"}));
  ASSERT_TRUE(succeeds(replay({"--to", "result", "dist.zero_stage=3", "train.threads=1", "seed=2"})));
  EXPECT_TRUE(same_bits(result("param/1/w"), {1.5f, 1}));
  EXPECT_TRUE(same_bits(result("param/2/w"), {0, -1}));

  ASSERT_TRUE(succeeds(replay({"optimizer.lr=1", "--to", "result"})));
  EXPECT_TRUE(same_bits(result("param/2/w"), {-2, -4}));
  EXPECT_TRUE(fails(0, replay({"optimizer={name: lion, lr: 1, weight_decay: 0}", "--to", "result"}),
                    {"discards", "lr and momentum"}));
  EXPECT_TRUE(same_bits(result("param/2/w"), {0, 0}));
}

TEST_F(OptimReplay, RefusesBadInputAndLosesNoFile) {
  write_case({pair("param/2/w", 0, -1)});
  dir.write("result", "earlier");
  std::filesystem::create_symlink("case", dir / "link");
  const auto before = snapshot(".");
  EXPECT_TRUE(fails(2, replay({"train.steps=1"}), {"train.steps", "no effect"}));
  EXPECT_TRUE(fails(2, replay({"optimizer.beta1=0.9"}), {"optimizer.beta1", "sgd"}));
  EXPECT_TRUE(fails(2, replay({"dist.zero_stage=4"}), {"dist.zero_stage"}));
  EXPECT_TRUE(fails(2, replay({"--to", "./case"}), {"the case itself"}));
  EXPECT_TRUE(fails(2, replay({"--to", "link"}), {"the case itself"}));
  EXPECT_TRUE(fails(2, replay({"--to", "."}), {"does not name a file"}));
  EXPECT_TRUE(fails(2, replay({"--to", "absent/result"}), {"no folder absent"}));
  EXPECT_TRUE(fails(1, replay({"--to", "result"}, {.max_file_bytes = 200}), {"result"}));
  EXPECT_TRUE(fails(2, lathe({"optim", "replay", "train.txt"}), {"train.txt", "safetensors"}));
  EXPECT_EQ(snapshot("."), before);

  write_case({pair("param/3/w", 0, 0)});
  EXPECT_TRUE(fails(2, replay(), {"param/3/w"}));
}

class BenchOptim : public Workspace {
 protected:
  // The reference device measures its ceilings on the smallest arrays.
  Outcome bench(const Words& arguments) const {
    return lathe(Words{"bench", "optim", "tiny.yaml", "device=reference", "model.vocab_size=256", "data.train=absent",
                       "--seconds", "0"} +
                 arguments);
  }
  Record measure(const Words& arguments) const {
    return parse_json_lines(bench(arguments + Words{"--json"}).out).at(0);
  }
};

// Two tables of 256 x 16, four matrices of 16 x 16, three of 32 x 16, and three norms.
constexpr double kParameters = 2 * 4096 + 4 * 256 + 3 * 512 + 3 * 16;

TEST_F(BenchOptim, TimesEveryRuleWithoutDataOrARunFolder) {
  const Outcome outcome = bench({});
  EXPECT_TRUE(succeeds(outcome));
  for (const RuleInfo& rule : rule_catalog()) EXPECT_TRUE(mentions(outcome.out, {"\n" + rule.name + " "}));
  EXPECT_TRUE(mentions(outcome.out, {"GB/s", "GFLOP/s", "with a refresh", "with a fit", "with a new projection"}));
  EXPECT_FALSE(exists("run"));
}

TEST_F(BenchOptim, GivesStateBytesAndFloorsThatFollowFromTheModel) {
  const Record in_bf16 = measure({"--rules", "lion,adamw", "optimizer.state_dtype=bf16"});
  EXPECT_EQ(in_bf16["parameters"], kParameters);
  EXPECT_EQ(in_bf16["rules.0.state_bytes"], 2 * kParameters);
  EXPECT_EQ(in_bf16["rules.1.state_bytes"], 4 * kParameters);
  EXPECT_NEAR(in_bf16["rules.1.floor_ms"] / 1e3 * in_bf16["bytes_per_s"] / kParameters, 8 + 8 + 2 * 4, 0.01);

  const Record soap = measure({"--rules", "soap", "optimizer={name: soap, precondition_frequency: 4}"});
  EXPECT_EQ(soap["rules.0.period"], 4);
  EXPECT_NEAR(soap["rules.0.step_ms"] / (3 * soap["rules.0.plain_step_ms"] + soap["rules.0.heavy_step_ms"]), 0.25,
              1e-4);
}

TEST_F(BenchOptim, SplitsTheSameElementsIntoManyTensors) {
  const Record split = measure({"--rules", "adamw", "--split", "45"});
  EXPECT_EQ(split["tensors"], 45);
  EXPECT_EQ(split["parameters"], kParameters);
  EXPECT_GT(split["rules.0.one_tensor_ms"], 0);
}

TEST_F(BenchOptim, RefusesWhatItCannotTime) {
  EXPECT_TRUE(fails(2, bench({"--rules", "adamw,moun"}), {"--rules", "moun", "muon"}));
  EXPECT_TRUE(fails(2, bench({"--rules", "lion", "optimizer.beta2=0.9"}), {"optimizer.beta2", "not being timed"}));
  EXPECT_TRUE(fails(2, bench({"--rules", "muon", "--split", "2"}), {"--split", "muon"}));
  EXPECT_TRUE(fails(2, bench({"--split", "1000"}), {"--split 1000", "675 rows"}));
  EXPECT_TRUE(fails(2, bench({"model={dim: 65536, hidden: 65536, layers: 500}"}), {"smaller model"}));
}

}  // namespace
}  // namespace lathe
