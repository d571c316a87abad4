#include <fmt/core.h>

#include "tests/apps/workspace.h"
#include "tests/report/made_up.h"

namespace lathe {
namespace {

using ReportCommand = Workspace;

TEST_F(ReportCommand, ReadsWhatTrainingWrites) {
  ASSERT_TRUE(succeeds(train()));
  const Outcome outcome = lathe({"report", "run"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(outcome.err, "");
  const double loss = column("val_loss").back();
  EXPECT_TRUE(mentions(outcome.out, {fmt::format("{:.4f}", loss), "run/report.html"}));
  EXPECT_TRUE(mentions(read("run/results.csv"), {fmt::format("\nrun,run,adamw,,finished,1,512,8,512,{0},{0},", loss)}));
  for (const std::string name : {"final-loss", "loss-by-tokens", "loss-by-time", "cost"}) {
    EXPECT_TRUE(mentions(read("run/report.html"), {read("run/figures/" + name + ".svg")})) << name;
  }
}

TEST_F(ReportCommand, ARunThatValidatesIsNotRankedByTrainingLossForADamagedKey) {
  ASSERT_TRUE(succeeds(train()));
  std::string log = read("run/metrics.jsonl");
  log[log.rfind("val_loss")] = 'w';
  dir.write("run/metrics.jsonl", log);
  EXPECT_TRUE(fails(0, lathe({"report", "run"}), {"lacks the loss of the last step"}));
  EXPECT_TRUE(mentions(read("run/results.csv"), {"finished,1,512,8,512,,"}));
}

TEST_F(ReportCommand, KeepsNamesTextAndAsksForNoOtherFile) {
  write_run(dir / "runs/=cmd|'x',\"y\"", {});
  write_run(dir / "runs/<img src=x>\x1b[2J\xff\n", {.optimizer = "lion"});
  const Outcome outcome = lathe({"report", "runs", "--to", "out"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(outcome.out.find('\x1b'), std::string::npos);
  EXPECT_EQ(count_lines("out/results.csv"), 3);
  EXPECT_TRUE(mentions(read("out/results.csv"), {"\n\"'=cmd|'x',\"\"y\"\"\",\"'=cmd"}));
  for (const char* file : {"out/report.html", "out/figures/final-loss.svg"}) {
    EXPECT_TRUE(mentions(read(file), {"&#60;img src=x&#62;"}));
    for (const char* part : {"<img", "\x1b", "\xff", "href", "url(", "src=\""}) {
      EXPECT_EQ(read(file).find(part), std::string::npos) << file << " has " << part;
    }
  }
}

TEST_F(ReportCommand, ReplacesItsOwnFilesAndNoOthers) {
  write_run(dir / "runs/a", {});
  write_run(dir / "runs/b", {.lr = 0.02});
  ASSERT_TRUE(succeeds(lathe({"report", "runs/a", "runs/b/"})));
  dir.write("runs/report/figures/kept.svg", read("runs/report/figures/lr-sensitivity.svg"));

  ASSERT_TRUE(succeeds(lathe({"report", "runs/a", "runs/a", "runs/report"})));
  EXPECT_EQ(count_lines("runs/report/results.csv"), 2);
  EXPECT_FALSE(exists("runs/report/figures/lr-sensitivity.svg"));
  EXPECT_TRUE(exists("runs/report/figures/kept.svg"));

  dir.write("runs/a/results.csv", "my,own\n");
  const auto before = snapshot("runs");
  EXPECT_TRUE(fails(2, lathe({"report", "runs/a"}), {"results.csv is not from an earlier report", "--to"}));
  EXPECT_EQ(snapshot("runs"), before);
}

TEST_F(ReportCommand, RejectsWhatIsNoRun) {
  EXPECT_TRUE(fails(2, lathe({"report", "nowhere"}), {"nowhere is not a folder"}));
  EXPECT_TRUE(fails(2, lathe({"report", "."}), {"holds no sweep and no run"}));
  write_run(dir / "run", {});
  EXPECT_TRUE(fails(2, lathe({"report", "run", "--to", "val.txt"}), {"cannot create val.txt"}));
  dir.write("run/config.yaml", "model: [");
  EXPECT_TRUE(fails(2, lathe({"report", "run"}), {"run/config.yaml"}));
}

TEST_F(ReportCommand, ReportsRunsThatHaveLittleToShow) {
  write_run(dir / "runs/new", {.steps_done = 0, .status = "running"});
  write_run(dir / "runs/lost", {.lr = 1, .steps_done = 1, .status = "diverged"});
  write_run(dir / "runs/foreign", {.optimizer = "mine", .steps_done = 2, .status = "stopped"});
  for (const char* folder : {"runs/new", "runs/lost", "runs/foreign", "runs"}) {
    ASSERT_TRUE(succeeds(lathe({"report", folder, "--to", "out"}))) << folder;
    for (const char* part : {"nan", "inf"}) {
      EXPECT_EQ(read("out/report.html").find(part), std::string::npos) << folder;
    }
  }
  EXPECT_TRUE(mentions(lathe({"report", "runs/foreign"}).err, {"mine", "lacks this run's state memory"}));

  MadeUpSweep sweep(dir / "runs");
  sweep.add("waiting", {.status = "pending"});
  sweep.record.is_complete = false;
  sweep.save();
  EXPECT_TRUE(mentions(lathe({"report", "runs"}).out, {"0 trials running and 1 waiting"}));
}

}  // namespace
}  // namespace lathe
