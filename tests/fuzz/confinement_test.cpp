// No name inside a file, and no link in a folder, makes lathe read or write elsewhere.
#include "apps/sweep/record.h"
#include "data/shards/manifest.h"
#include "dist/checkpoint/manifest.h"
#include "model/hugging_face/weight_files.h"
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class Confinement : public Workspace {
 protected:
  Confinement() {
    dir.write("elsewhere/precious", "precious");
    dir.write("s.yaml", "extends: tiny.yaml\nout: out\nsweep: {arms: {a: {}}}\n");
  }

  Words names_that_lead_out(const std::string& end = "") const {
    return {"../elsewhere/precious" + end,
            (dir / "elsewhere/precious").string() + end,
            "a/../../b" + end,
            "..\0"s + end,
            "..\0/a"s + end,
            std::string(256, 'a') + end};
  }

  // Puts a link to `target` in the place of each.
  void link(const std::string& folder, const Words& names, const std::string& target = "precious") const {
    for (const std::string& name : names) {
      fs::create_directories((dir / folder / name).parent_path());
      fs::remove_all(dir / folder / name);
      fs::create_symlink(dir / "elsewhere" / target, dir / folder / name);
    }
  }

  // Leaves a sweep whose one trial is still to run, and returns its record.
  SweepRecord unfinished_sweep() const {
    EXPECT_TRUE(succeeds(lathe({"sweep", "s.yaml"})));
    SweepRecord record = read_sweep_record(dir / "out");
    record.trials.at(0).state = TrialState::pending;
    write_sweep_record(dir / "out", record);
    fs::remove_all(dir / "out" / record.trials[0].folder);
    return record;
  }

  void expect_untouched() const {
    EXPECT_EQ(read("elsewhere/precious"), "precious");
    EXPECT_EQ(snapshot("elsewhere").size(), 1);
  }
};

TEST_F(Confinement, ACheckpointsManifest) {
  for (const std::string& name : names_that_lead_out() + Words{"", ".", ".."}) {
    Manifest manifest;
    manifest.files[name] = {};
    write_manifest(dir.path(), manifest);
    EXPECT_TRUE(mentions(input_error_of([&] { read_manifest(dir.path()); }), {"not the name of a file"})) << name;
  }
}

TEST_F(Confinement, ADataSetsManifest) {
  const auto error_of = [&](const std::string& tokenizer, const std::string& train, const std::string& val) {
    write_data_manifest(dir.path(), {"", "", tokenizer, {256, ""}, {}, {}, {{train, 1, ""}}, {{val, 1, ""}}});
    return input_error_of([&] { read_data_manifest(dir.path()); });
  };
  EXPECT_EQ(error_of("a", "b", "c"), "no error");
  for (const std::string& name : names_that_lead_out() + Words{"", ".", ".."}) {
    for (const std::string& error : {error_of(name, "b", "c"), error_of("a", name, "c"), error_of("a", "b", name)}) {
      EXPECT_TRUE(mentions(error, {"not the name of a file"})) << name;
    }
  }
}

TEST_F(Confinement, AnIndexOfSafetensors) {
  for (std::string name : names_that_lead_out(".safetensors")) {
    if (const size_t zero = name.find('\0'); zero != std::string::npos) name.replace(zero, 1, "\\u0000");
    dir.write("model.safetensors.index.json", R"({"weight_map": {"a": ")" + name + "\"}}");
    EXPECT_TRUE(mentions(input_error_of([&] { const HfWeightFiles files(dir.path()); }), {"in the same folder"}))
        << name;
  }
}

TEST_F(Confinement, ASweepsRecord) {
  for (const std::string& name : names_that_lead_out() + Words{"", ".", ".."}) {
    std::vector<SweepRecord> records(3);
    records[0].trials.emplace_back().folder = name;
    records[1].retired.emplace_back().folder = name;
    records[2].arms = {{"a", {{1, name, {}}}}};
    for (const SweepRecord& record : records) {
      write_sweep_record(dir.path(), record);
      EXPECT_TRUE(mentions(input_error_of([&] { read_sweep_record(dir.path()); }), {"not a folder inside"})) << name;
    }
  }
}

TEST_F(Confinement, TheNamesOfArmsAndTheirValues) {
  dir.write("s.yaml",
            "extends: tiny.yaml\nout: out\nsweep: {arms: {'../../elsewhere': {}, '..': "
            "{search: {data.val: [elsewhere/../val.txt]}}, '" +
                (dir / "elsewhere").string() + "': {}}}");
  ASSERT_TRUE(succeeds(lathe({"sweep", "s.yaml"})));
  for (const TrialRecord& trial : read_sweep_record(dir / "out").trials) {
    EXPECT_EQ(fs::canonical(dir / "out" / trial.folder / "../.."), fs::canonical(dir / "out/trials"));
  }
  expect_untouched();
}

// A sweep would take the other run's result for the trial's, and delete its checkpoints.
TEST_F(Confinement, ATrialsFolderThatIsAnotherRun) {
  ASSERT_TRUE(succeeds(train({"out=elsewhere/run"})));
  const auto before = snapshot("elsewhere");
  SweepRecord record = unfinished_sweep();
  link("out", {record.trials[0].folder}, "run");
  EXPECT_TRUE(fails(2, lathe({"sweep", "s.yaml"}), {"elsewhere/run, which is not the folder of the trial"}));

  link("out", {"trials"}, "");
  record.trials[0].folder = "trials/run";
  write_sweep_record(dir / "out", record);
  EXPECT_TRUE(fails(2, lathe({"sweep", "s.yaml"}), {"not the folder of the trial"}));
  EXPECT_EQ(snapshot("elsewhere"), before);
}

TEST_F(Confinement, LinksInASweepsFolder) {
  const std::string trial = "out/" + unfinished_sweep().trials[0].folder;
  link("out", {"sweep.json.tmp", "report.html.tmp", "results.csv.tmp", "figures/final-loss.svg.tmp"});
  link("out", {"sweep.lock"}, "new");
  link(trial, {"log.txt", "trial.yaml", "trial.yaml.tmp"});
  EXPECT_TRUE(succeeds(lathe({"sweep", "s.yaml"})));
  EXPECT_TRUE(exists(trial + "/metrics.jsonl"));
  expect_untouched();
}

TEST_F(Confinement, LinksInARunsFolder) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=2"})));
  link("run", {"status", "status.tmp", "config.yaml", "config.yaml.tmp", "starts.jsonl.tmp", "metrics.jsonl",
               "metrics.jsonl.tmp", "param_metrics.jsonl", "events.out.tfevents.1.lathe"});
  link("run", {"run_tokenizer", "run_tokenizer.tmp", "checkpoints/step_00000004.partial"}, "");
  link("run", {"lathe.lock"}, "new");
  EXPECT_TRUE(succeeds(train()));
  expect_untouched();
}

// As `cp -rs` and the Hugging Face cache make them.
TEST_F(Confinement, ARunOfLinksResumesAndLeavesItsOriginalAlone) {
  ASSERT_TRUE(succeeds(train({"train.stop_after=2"})));
  const auto before = snapshot();
  for (const auto& [path, checksum] : before) {
    const fs::path copy = dir / "linked" / fs::relative(path, dir / "run");
    fs::create_directories(copy.parent_path());
    if (!checksum.empty()) fs::create_symlink(path, copy);
  }
  EXPECT_TRUE(fails(0, train({"out=linked"}), {"metrics.jsonl is a link"}));
  EXPECT_EQ(snapshot(), before);
  ASSERT_TRUE(succeeds(train()));
  expect_same_run("linked", "run");
}

TEST_F(Confinement, LinksAmongUnfinishedData) {
  link("set.partial", {"staging.lock", "document_starts"});
  EXPECT_TRUE(succeeds(lathe({"data", "prepare", "train.txt", "--out", "set"})));
  expect_untouched();
}

}  // namespace
}  // namespace lathe
