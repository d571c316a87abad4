#include "apps/sweep/record.h"

#include "runtime/io/file.h"
#include "tests/support/compare.h"
#include "tests/support/temp_dir.h"

namespace lathe {
namespace {

// Format 1, which every later release must read.
constexpr std::string_view kStored = R"({"lathe_sweep": 1, "complete": true, "budgets": [512], "seeds": [3, 4],
  "arms": [{"name": "a", "winners": [{"tokens": 512, "folder": "trials/a/x", "edges": ["optimizer.lr"]}]}],
  "trials": [{"folder": "trials/a/x", "arm": "a", "seed": 4, "tokens": 512,
              "values": {"optimizer.lr": "0.01", "model.dim": "8"}, "role": "repeat", "config_checksum": "ab",
              "state": "finished", "cause": "", "loss": 2.5, "wall_seconds": 1.5, "processor_seconds": 1.25,
              "shared_hardware": true}],
  "retired": []})";

std::string error_after(const std::string& part, const std::string& replacement) {
  const TempDir dir;
  std::string text(kStored);
  dir.write("sweep.json", text.replace(text.find(part), part.size(), replacement));
  return input_error_of([&] { read_sweep_record(dir.path()); });
}

TEST(SweepRecord, ReadsTheFirstFormatAndLosesNothingInWriting) {
  const TempDir dir;
  dir.write("sweep.json", kStored);
  write_sweep_record(dir.path(), read_sweep_record(dir.path()));
  const SweepRecord record = read_sweep_record(dir.path());
  EXPECT_TRUE(record.is_complete);
  EXPECT_FALSE(record.target);
  EXPECT_EQ(record.seeds, (std::vector<int64_t>{3, 4}));
  EXPECT_EQ(record.arms.at(0).winners.at(0).edges, std::vector<std::string>{"optimizer.lr"});
  const TrialRecord& trial = record.trials.at(0);
  EXPECT_EQ(describe(trial.values), "lr=0.01 dim=8");
  EXPECT_EQ(trial.role, TrialRole::repeat);
  EXPECT_EQ(trial.loss, 2.5);
  EXPECT_EQ(trial.processor_seconds, 1.25);
  EXPECT_TRUE(trial.shared_hardware);
}

TEST(SweepRecord, RefusesDamageALaterFormatAndFoldersOutside) {
  EXPECT_TRUE(mentions(error_after("[]}", ""), {"sweep.json is damaged"}));
  EXPECT_TRUE(mentions(error_after("2.5", "null"), {"sweep.json is damaged"}));
  EXPECT_TRUE(mentions(error_after("finished", "done"), {"\"done\""}));
  EXPECT_TRUE(mentions(error_after(": 1,", ": 2,"), {"format 2", "newer lathe"}));
  EXPECT_TRUE(mentions(error_after("trials/a/x", "trials/../../x"), {"not a folder inside"}));
  EXPECT_TRUE(mentions(error_after("trials/a/x", "/x"), {"not a folder inside"}));
}

}  // namespace
}  // namespace lathe
