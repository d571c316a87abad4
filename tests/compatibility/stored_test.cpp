// Opens what each release wrote. Stored bits must come back exactly; further training may differ by rounding.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "apps/sweep/record.h"
#include "dist/checkpoint/manifest.h"
#include "tests/ranks/cluster.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

fs::path releases_dir() { return source_dir() / "tests/data_files/releases"; }

Words releases() {
  Words names;
  for (const fs::directory_entry& entry : fs::directory_iterator(releases_dir())) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

Words split(const std::string& text, char separator) {
  Words parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

struct StoredRun {
  std::string name;
  double tolerance;  // of a logged number, relative
};

const std::vector<StoredRun> kRuns = {{"soap", 1e-3}, {"sharded", 2e-2}};

// The workspace is a copy of the release's folder. Its runs were stopped after step 3 of 6.
class Released : public Cluster, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { fs::copy(releases_dir() / GetParam(), dir.path(), fs::copy_options::recursive); }

  void expect_to_resume(const StoredRun& run, const std::string& config, const Launch& launch = {}) const {
    SCOPED_TRACE(config);
    const std::string stored_metrics = read(run.name + "/metrics.jsonl");
    const Outcome outcome = lathe({"train", config, "train.stop_after=null"}, launch);
    ASSERT_TRUE(succeeds(outcome));
    EXPECT_EQ(count_of(outcome.err, "warning"), count_of(outcome.err, "`lathe export` will refuse")) << outcome.err;
    EXPECT_EQ(records(run.name + "/starts.jsonl").at(1)["from_step"], 3);
    EXPECT_TRUE(read(run.name + "/metrics.jsonl").starts_with(stored_metrics));

    const std::vector<Record> got = records(run.name + "/metrics.jsonl");
    const std::vector<Record> expected = records(run.name + ".unbroken.jsonl");
    ASSERT_EQ(got.size(), expected.size());
    for (size_t i = 0; i < got.size(); ++i) {
      for (const auto& [key, value] : expected[i].numbers) EXPECT_TRUE(key == "mfu" || got[i].has(key)) << key;
      for (const char* key : {"step", "tokens", "epoch", "lr", "loss", "val_loss", "val_bpb"}) {
        if (!expected[i].has(key)) continue;
        EXPECT_NEAR(got[i][key], expected[i][key], run.tolerance * expected[i][key]) << key << ", step " << i + 1;
      }
    }
  }

  double evaluate(const Words& arguments) const {
    const Outcome outcome = lathe(Words{"eval", "--json"} + arguments);
    EXPECT_TRUE(succeeds(outcome));
    return parse_json_lines(outcome.out).at(0)["val_loss"];
  }
};

INSTANTIATE_TEST_SUITE_P(, Released, testing::ValuesIn(releases()), [](const auto& release) {
  std::string name = release.param;
  std::ranges::replace(name, '.', '_');
  return name;
});

TEST_P(Released, RunsResumeFromTheCommandThatStartedThem) {
  for (const StoredRun& run : kRuns) expect_to_resume(run, run.name + ".yaml");
}

// In 0.1.0, the first file's optimizer left no trace in the run. It would now hand down its groups.
TEST_P(Released, RunsKeepTheKeysThatTheirLayersGaveThen) {
  dir.write("other.yaml", "{extends: soap.yaml, optimizer: {name: lion, groups: [{roles: [query], lr_scale: 0.5}]}}");
  const std::string soap = read("soap.yaml");
  dir.write("again.yaml", "extends: other.yaml\n" + soap.substr(soap.find("optimizer:")));
  ASSERT_TRUE(succeeds(lathe({"train", "again.yaml"})));
  EXPECT_EQ(records("soap/metrics.jsonl").size(), 6);
  EXPECT_FALSE(mentions(read("soap/config.yaml"), {"lr_scale: 0.5"}));
  ASSERT_TRUE(succeeds(lathe({"train", "again.yaml", "--restart", "data.val=null"})));
  EXPECT_TRUE(mentions(read("soap/config.yaml"), {"lr_scale: 0.5"}));
}

// Those have every key that the release knew.
TEST_P(Released, RunsResumeFromTheirOwnConfigs) {
  for (const StoredRun& run : kRuns) expect_to_resume(run, run.name + "/config.yaml");
}

TEST_P(Released, RunsResumeOnSeveralRanks) {
  skip_without_mpi();
  if (!IsSkipped()) expect_to_resume(kRuns[1], "sharded.yaml", on_ranks(3));
}

// A branch begins by saving all that it has loaded.
TEST_P(Released, CheckpointsLoadToTheLastBit) {
  for (const StoredRun& run : kRuns) {
    const std::string branch = run.name + "_branch";
    ASSERT_TRUE(succeeds(lathe({"train", run.name + ".yaml", "out=" + branch, "train.resume_from=" + run.name})));
    fs::remove_all(dir / branch / "checkpoints/step_00000006");
    EXPECT_EQ(logical_bits(branch), logical_bits(run.name));
    EXPECT_EQ(read_manifest(dir / branch / "checkpoints/step_00000003").optimizer_steps, 3);
  }
}

TEST_P(Released, RunsAndExportsAreEvaluatedSampledAndReported) {
  for (const StoredRun& run : kRuns) {
    const double logged = column("val_loss", run.name).back();
    EXPECT_NEAR(evaluate({run.name}), logged, run.tolerance * logged);
    EXPECT_TRUE(succeeds(lathe({"sample", run.name, "--prompt", "1 2", "--tokens", "3"})));
  }
  EXPECT_NEAR(evaluate({"exported", "data.val=prepared"}), column("val_loss", "soap").back(), 1e-4);
  ASSERT_TRUE(succeeds(lathe({"report", "soap", "sharded", "--to", "report"})));
  EXPECT_TRUE(mentions(read("report/results.csv"), {"soap", "muon"}));
}

TEST_P(Released, ADataSetVerifiesAndDecodes) {
  EXPECT_TRUE(succeeds(lathe({"data", "inspect", "prepared", "--verify"})));
  EXPECT_TRUE(mentions(lathe({"data", "inspect", "prepared/train_000000.bin"}).out, {"1 2 3 4 5 6 7 8 9 10 11 12"}));
}

TEST_P(Released, ASweepKeepsItsTrials) {
  const SweepRecord before = read_sweep_record(dir / "sweep");
  const auto trials = snapshot("sweep/trials");
  const std::string columns = split(read("sweep/results.csv"), '\n').at(0);
  ASSERT_TRUE(succeeds(lathe({"sweep", "sweep.yaml"})));
  EXPECT_EQ(snapshot("sweep/trials"), trials);
  EXPECT_TRUE(read("sweep/results.csv").starts_with(columns));

  const SweepRecord after = read_sweep_record(dir / "sweep");
  EXPECT_TRUE(after.retired.empty());
  ASSERT_EQ(after.trials.size(), 2);
  for (size_t i = 0; i < after.trials.size(); ++i) {
    EXPECT_EQ(after.trials[i].folder, before.trials[i].folder);
    EXPECT_EQ(after.trials[i].loss, before.trials[i].loss);
  }
}

// A checkpoint of any rule still fits, if the rule takes the same keys and stores the same slots.
TEST_P(Released, RulesKeepTheirKeysAndTheirState) {
  const std::string base = read("soap.yaml").substr(0, read("soap.yaml").find("optimizer:"));
  const Words rules = split(read("rules.tsv"), '\n');
  ASSERT_GE(rules.size(), 16);
  for (const std::string& rule : rules) {
    std::string keys = split(rule, '\t').at(0);
    for (size_t at = 0; (at = keys.find("\\n")) != std::string::npos;) keys.replace(at, 2, "\n");
    dir.write("rule.yaml", fmt::format("{}optimizer:\n{}\n", base, keys));
    ASSERT_TRUE(succeeds(lathe({"train", "rule.yaml", "out=run", "train.steps=2", "--restart"}))) << keys;

    const Manifest manifest = read_manifest(dir / "run/checkpoints/step_00000002");
    Words slots;
    for (const auto& [slot, tensor] : manifest.params.at("blocks.0.mlp.up.weight").state) {
      slots.push_back(fmt::format("{} {} {};", slot, name_of(tensor.dtype), to_string(tensor.shape)));
    }
    EXPECT_EQ(fmt::format("{}", fmt::join(slots, " ")), split(rule, '\t').at(1)) << keys;
  }
}

TEST_P(Released, CommandsKeepTheirFlags) {
  for (const std::string& line : split(read("flags.tsv"), '\n')) {
    const Words fields = split(line, '\t');
    const Outcome help = lathe(split(fields.at(0), ' ') + Words{"--help"});
    EXPECT_TRUE(succeeds(help));
    for (const std::string& flag : split(fields.at(1), ' ')) EXPECT_TRUE(mentions(help.out, {flag + " "}));
  }
}

using Formats = Workspace;

// When this fails, record the build that raises the version: see docs/compatibility.md.
TEST_F(Formats, HaveAFixtureOfEveryVersionUpToTodays) {
  ASSERT_TRUE(succeeds(train({"out=soap", "train.stop_after=3"})));
  ASSERT_TRUE(succeeds(lathe({"data", "prepare", "train.txt", "--out", "prepared"})));
  dir.write("sweep.yaml", "extends: tiny.yaml\nout: sweep\nsweep: {arms: {only: {}}}\n");
  ASSERT_TRUE(succeeds(lathe({"sweep", "sweep.yaml"})));

  for (const auto& format :
       {std::pair{"soap/checkpoints/step_00000003/manifest.json", "version"},
        std::pair{"prepared/manifest.json", "version"}, std::pair{"sweep/sweep.json", "lathe_sweep"}}) {
    const auto version_in = [&](const fs::path& folder) {
      std::string json = read_file(folder / format.first, 1 << 20);
      std::erase(json, '\n');
      return static_cast<int>(parse_json_lines(json).at(0)[format.second]);
    };
    std::set<double> recorded;
    for (const std::string& release : releases()) recorded.insert(version_in(releases_dir() / release));
    EXPECT_EQ(std::vector(recorded.begin(), recorded.end()), one_to(version_in(dir.path()))) << format.first;
  }
}

}  // namespace
}  // namespace lathe
