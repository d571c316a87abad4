#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>

#include "apps/report/comparison.h"
#include "apps/report/figures.h"
#include "apps/report/tables.h"
#include "apps/report/text.h"
#include "apps/terminal.h"
#include "runtime/io/file.h"
#include "tests/report/made_up.h"
#include "tests/support/compare.h"
#include "tests/support/temp_dir.h"

namespace lathe {
namespace {

class Report : public testing::Test {
 protected:
  void compare(const std::optional<std::string>& baseline = std::nullopt) {
    all = collect_runs({dir.path()});
    findings = compare_runs(all, baseline);
  }

  // A column of a comparison's table, with a bar between its cells.
  std::string column(const std::string& heading, size_t comparison = 0) const {
    const Table table = ranking_table(findings.comparisons.at(comparison));
    const auto found = std::ranges::find(table, heading, &Column::heading);
    return found == table.end() ? "no such column" : join(found->cells, "|");
  }

  std::string notes() const { return join(findings.notes, "\n"); }

  TempDir dir;
  MadeUpSweep sweep{dir.path()};
  Collection all;
  Findings findings;
};

TEST_F(Report, RanksWinnersByTheirMeanOverSeeds) {
  const auto add_seeds = [&](const std::string& rule, double mean) {
    sweep.add_winner(rule, {.optimizer = rule, .loss = mean - 0.01});
    sweep.add(rule, {.optimizer = rule, .loss = mean, .seed = 2});
    sweep.add(rule, {.optimizer = rule, .loss = mean + 0.01, .seed = 3});
  };
  add_seeds("adamw", 3.2);
  add_seeds("lion", 3.21);
  add_seeds("muon", 3.1);
  sweep.add("adamw", {.loss = 3.5, .lr = 0.001});
  sweep.add("adamw", {.lr = 0.1, .steps_done = 7, .status = "diverged"});
  sweep.record.arms[1].winners[0].edges = {"optimizer.lr"};
  sweep.save();
  compare();

  EXPECT_EQ(column("arm"), "muon|adamw|lion");
  EXPECT_EQ(column("loss"), "3.1000|3.2000|3.2100");
  EXPECT_EQ(column("± sd"), "0.0100|0.0100|0.0100");
  EXPECT_EQ(column("vs best"), "|+0.1000|+0.1100");
  // t(4) x 0.01 x sqrt(2/3) = 0.0227.
  EXPECT_EQ(column("± 95%"), "|0.0227|0.0227");
  EXPECT_EQ(column("≈"), "|3 (±0.0227)|2 (±0.0227)");
  EXPECT_EQ(column("trials"), "1|3|1");
  EXPECT_EQ(column("lost"), "|1|");
  EXPECT_EQ(column("update ms"), "2.00|2.00|2.00");
  EXPECT_EQ(column("notes"), "||lr at edge");
  EXPECT_TRUE(mentions(column("decay"), {"|0.1|0.1"}));
  EXPECT_TRUE(mentions(notes(), {"Speed-up over adamw is withheld", "3 or more token budgets, and has 1"}));
  EXPECT_TRUE(mentions(sensitivity_figure(findings.comparisons[0], "optimizer.lr", "loss"),
                       {"adamw at 0.001: 3.5000", "adamw at 0.01: 3.1900", "adamw at 0.1: diverged"}));

  // Embedding and head, attention, the MLP and three norms. AdamW keeps two floats for each, and Lion one.
  constexpr int64_t kParameters = 2 * 256 * 16 + 4 * 16 * 16 + 3 * 16 * 32 + 3 * 16;
  const std::vector<Entry>& entries = findings.comparisons[0].entries;
  EXPECT_EQ(entries[1].winner().state_bytes, 8 * kParameters);
  EXPECT_EQ(entries[2].winner().state_bytes, 4 * kParameters);
  EXPECT_NEAR(entries[1].validation.at(4).loss, 3.2 + 1, 1e-12);
  EXPECT_NEAR(entries[1].validation.at(4).seconds, 0.2, 1e-12);
}

// Each mean has a variance of 0.02 / 2, so the interval is t(2) sqrt(0.02) = 4.303 x 0.1414 = 0.6085 each way.
TEST_F(Report, TwoSeedsAreWithinNoiseOnlyBesideTheirInterval) {
  for (const auto& [rule, loss] : {std::pair{"adamw", 2.0}, std::pair{"lion", 2.5}}) {
    sweep.add_winner(rule, {.optimizer = rule, .loss = loss});
    sweep.add(rule, {.optimizer = rule, .loss = loss + 0.2, .seed = 2});
  }
  sweep.save();
  compare();
  EXPECT_EQ(column("≈"), "2 (±0.6085)|1 (±0.6085)");
  EXPECT_TRUE(mentions(notes(), {"within seed noise", "±0.6085"}));
  EXPECT_TRUE(mentions(final_loss_figure(findings.comparisons[0], "loss"), {"within seed noise (up to ±0.6085"}));
}

class Scored : public Report {
 protected:
  void add_seeds(const std::string& arm, int64_t steps, const std::vector<double>& losses) {
    sweep.add_winner(arm, {.loss = losses[0], .steps = steps});
    for (int64_t i = 1; i < std::ssize(losses); ++i) sweep.add(arm, {.loss = losses[i], .seed = i + 1, .steps = steps});
  }
  void score() {
    sweep.record.target = Target{3.28, 0.004};
    sweep.save();
    compare();
  }
};

// One run must be 0.004 below the target, and four only 0.002.
TEST_F(Scored, AnArmScoresItsFewestStepsThatPass) {
  add_seeds("four", 40, {3.2790, 3.2780, 3.2790, 3.2780});
  add_seeds("four", 50, {3.2765, 3.2785, 3.2775, 3.2775});
  add_seeds("four", 60, {3.2700, 3.2700, 3.2700, 3.2700});
  add_seeds("one", 40, {3.2900});
  add_seeds("one", 50, {3.2770});
  score();
  EXPECT_EQ(column("target", 0), "fails (0.0030, n = 1)|passes (0.0050, n = 4)");
  EXPECT_EQ(column("target", 1), "fails (0.0030, n = 4)|fails (-0.0100, n = 1)");
  EXPECT_TRUE(mentions(notes(), {"(3.28 - mean loss) sqrt(n) >= 0.004", "score of four: 50 steps", "of one: none"}));
}

TEST_F(Scored, NoSeedIsPickedOrDropped) {
  add_seeds("tuned", 40, {3.0, 3.279});
  sweep.add("tuned", {.loss = 3.5, .lr = 0.1});
  add_seeds("unrepeated", 40, {3.15});
  sweep.add("unrepeated", {.loss = 3.5, .lr = 0.1});
  add_seeds("unstable", 40, {3.16});
  sweep.add("unstable", {.seed = 2, .steps_done = 7, .status = "diverged"});
  add_seeds("crashed", 40, {3.17});
  sweep.add("crashed", {.seed = 2, .status = "failed"});
  score();
  EXPECT_EQ(column("target"),
            "fails (0.0010, n = 1)|unknown (needs a second seed)|fails (diverged)|unknown (a seed has no loss)");
}

TEST_F(Scored, OnlyACompleteSweepIsJudgedAndOnlyByValidation) {
  add_seeds("early", 40, {2.0});
  sweep.record.is_complete = false;
  score();
  EXPECT_EQ(column("target"), "no such column");

  sweep.record.is_complete = true;
  sweep.save();
  write_run(dir / "plain", {.validates = false});
  all = collect_runs({dir.path(), dir / "plain"});
  findings = compare_runs(all, std::nullopt);
  EXPECT_EQ(column("target"), "no such column");
}

// The lines of a made-up run begin with {"step":N,"tokens":N000, and every fourth of its 40 has a validation.
class DamagedLog : public Report {
 protected:
  void edit(const std::string& run, const std::string& from, const std::string& to) const {
    std::string text = read_file(dir / run / "metrics.jsonl", 1 << 20);
    dir.write(run + "/metrics.jsonl", text.replace(text.rfind(from), from.size(), to));
  }
  void cut_before(const std::string& run, const std::string& part) const {
    const std::string text = read_file(dir / run / "metrics.jsonl", 1 << 20);
    dir.write(run + "/metrics.jsonl", text.substr(0, text.rfind(part)));
  }

  std::string warnings;
  ScopedWarningHandler handler{[this](const std::string& message) { warnings += message + "\n"; }};
};

TEST_F(DamagedLog, CostsOnlyItsDamagedLines) {
  write_run(dir / "run", {.loss = 2.25});
  edit("run", R"("step":8,)", R"("step":88,)");
  edit("run", R"("tokens":13000,)", R"("tok)");
  edit("run", R"("step":27,)", R"("step":17,)");
  edit("run", R"({"step":30,)", std::string(11, '\0'));
  compare();
  EXPECT_EQ(column("loss"), "2.2500");
  EXPECT_EQ(all.runs[0].metrics.damaged_lines, 4);
  std::vector<int> lost;
  for (int step = 1; step <= 40; ++step) {
    if (std::ranges::count(all.runs[0].metrics.training, 1000 * step, &CurvePoint::tokens) == 0) lost.push_back(step);
  }
  EXPECT_EQ(lost, (std::vector{8, 13, 27, 30}));
}

TEST_F(DamagedLog, NeverLetsAnotherLossPassForTheLast) {
  for (const char* name : {"cut", "digit", "empty", "sound"}) write_run(dir / name, {.loss = 2.25});
  cut_before("cut", R"({"step":37,)");
  edit("digit", R"("val_loss":2.25)", R"("val_loss":2,25)");
  dir.write("empty/metrics.jsonl", "");
  compare();
  EXPECT_TRUE(all.ranks_by_validation);
  EXPECT_EQ(column("loss"), "2.2500|unknown|unknown|unknown");
  EXPECT_TRUE(mentions(warnings, {"cut: metrics.jsonl lacks", "digit: metrics.jsonl lacks", "empty: metrics.jsonl"}));
}

TEST_F(DamagedLog, GivesNoFinalTrainingLossFromPartOfTheEnd) {
  write_run(dir / "run", {.steps = 500, .validates = false});
  write_run(dir / "sound", {.steps = 500, .validates = false});
  cut_before("run", R"({"step":495,)");
  compare();
  EXPECT_TRUE(column("loss").ends_with("|unknown"));
}

TEST_F(DamagedLog, OfATrialLeavesItsRecordedLossAndItsSpeedUp) {
  write_published_sweep(dir.path());
  cut_before("trials/1", R"({"step":9,)");
  cut_before("trials/41", R"({"step":21,)");
  compare();
  EXPECT_TRUE(column("speed-up", 3).starts_with("1.42×|1.33×"));
}

TEST_F(DamagedLog, OfOneSeedLeavesTheMeanCurveInPlace) {
  write_run(dir / "a", {.loss = 2});
  write_run(dir / "b", {.loss = 4, .seed = 2});
  edit("a", R"({"step":8,)", "");
  compare();
  const Curve& curve = findings.comparisons[0].entries[0].validation;
  ASSERT_EQ(curve.size(), 10);
  EXPECT_DOUBLE_EQ(curve[4].loss, 3 + 1);
  EXPECT_DOUBLE_EQ(curve[9].loss, 3);
}

// The configuration has 1000 tokens a step, and the first 10 steps took 250 each.
TEST_F(Report, CountsTheTokensOfARunWhoseBatchHasChanged) {
  for (const int last : {25, 40}) {
    write_run(dir / "run", {.status = last == 40 ? "finished" : "stopped"});
    std::ofstream log(dir / "run/metrics.jsonl");
    for (int step = 1; step <= last; ++step) {
      log << R"({"step":)" << step << R"(,"tokens":)" << std::max(250 * step, 1000 * step - 7500) << R"(,"loss":3})"
          << "\n";
    }
    log.close();
    compare();
    EXPECT_EQ(all.runs[0].budget, 32500);
    EXPECT_EQ(all.runs[0].metrics.damaged_lines, 0);
    EXPECT_EQ(all.runs[0].metrics.step, last);
  }
}

// At the configuration's batch the budget is 40 steps, but the 100 that it took had 400 tokens each.
TEST_F(DamagedLog, UnderATokenBudgetEndsWhereTheTokensDo) {
  for (const auto& [name, last] : {std::pair{"cut", 40}, std::pair{"whole", 100}}) {
    write_run(dir / name, {});
    std::string config = read_file(dir / name / "config.yaml", 1 << 20);
    std::ofstream(dir / name / "config.yaml") << config.replace(config.find("steps: 40"), 9, "tokens: 40000");
    std::ofstream log(dir / name / "metrics.jsonl");
    for (int step = 1; step <= last; ++step) {
      log << R"({"step":)" << step << R"(,"tokens":)" << 400 * step << R"(,"val_loss":)" << 200.0 / step << "}\n";
    }
  }
  compare();
  EXPECT_EQ(column("loss"), "2.0000|unknown");
}

TEST_F(Report, GivesThePublishedSpeedUpsForThePublishedLosses) {
  write_published_sweep(dir.path());
  compare();
  EXPECT_EQ(column("arm", 3), "muon|scion|soap|kron|adamw|nadamw|cautious|mars|adam_mini|sophia|lion");
  for (const PublishedResult& result : kPublished) {
    const auto speed_up_in = [&](size_t comparison) {
      const std::vector<Entry>& entries = findings.comparisons.at(comparison).entries;
      return std::ranges::find(entries, std::string(result.name), &Entry::arm)->speed_up.value.value();
    };
    // Within what the rounding of the losses allows.
    EXPECT_NEAR(speed_up_in(3), result.first_speed_up, 0.01) << result.name;
    EXPECT_NEAR(speed_up_in(0), result.last_speed_up, 0.02) << result.name;
  }

  compare("muon");
  EXPECT_TRUE(column("speed-up", 3).starts_with("1.00×|0.9"));
  EXPECT_TRUE(mentions(input_error_of([&] { compare("moun"); }), {"no arm 'moun'", "muon"}));
}

TEST_F(Report, PlainRunsHaveSpeedUpsUnlessTheirTaskDiffers) {
  for (int i = 0; i < 4; ++i) {
    write_run(dir / ("a" + std::to_string(i)), {.loss = kPublished[0].losses.at(i), .steps = 40 << i});
  }
  write_run(dir / "muon", {.optimizer = "muon", .loss = 3.463});
  write_run(dir / "wide", {.optimizer = "muon", .loss = 3.464, .dim = 32});
  compare();
  EXPECT_EQ(column("tokens"), "320K|160K|80K|40K|40K|40K");
  EXPECT_EQ(column("speed-up"), "1.00×|1.00×|1.00×|1.42×|withheld|1.00×");
  EXPECT_TRUE(mentions(notes(), {"withheld for wide at 40K: the baseline has other data or another model"}));
}

TEST_F(Report, ShowsASweepThatIsUnderWay) {
  sweep.record.is_complete = false;
  sweep.add("tuning", {.loss = 3.3});
  sweep.add("tuning", {.lr = 0.02, .steps_done = 5, .status = "running"});
  sweep.add("tuning", {.lr = 0.04, .status = "pending"});
  sweep.add("young", {.steps_done = 20, .status = "running"});
  sweep.add("crashed", {.status = "failed"});
  sweep.add_winner("fragile", {.loss = 3.4});
  sweep.add("fragile", {.seed = 2, .steps_done = 3, .status = "diverged"});
  sweep.save();
  std::ofstream(dir / "trials/4/metrics.jsonl", std::ios::app) << R"({"step":21,"tokens":21000,"loss":4)";
  compare();

  EXPECT_EQ(column("arm"), "tuning|fragile|young|crashed");
  EXPECT_EQ(column("loss"), "3.3000|3.4000|running|failed");
  EXPECT_EQ(column("notes"), "still tuning|1 seed diverged|still tuning, step 20 of 40, loss 4.0000|");
  EXPECT_TRUE(mentions(notes(), {"2 trials running and 1 waiting", "the noise is unknown"}));
}

TEST_F(Report, PrefersTimesFromHardwareThatWasNotShared) {
  sweep.add_winner("crowded", {.loss = 3});
  sweep.add_winner("partly", {.loss = 4});
  for (TrialRecord& trial : sweep.record.trials) trial.shared_hardware = true;
  sweep.add("partly", {.loss = 4, .seed = 2});
  sweep.save();
  compare();
  EXPECT_EQ(column("update ms"), "2.00*|2.00");
  EXPECT_TRUE(mentions(notes(), {"shared the hardware"}));
}

TEST_F(Report, MarksPlainRunsThatRanAtTheSameTime) {
  write_run(dir / "a", {.loss = 1, .steps = 1000, .started = "2030-01-01T10:00:00Z"});
  write_run(dir / "b", {.loss = 2, .steps = 1000, .started = "2030-01-01T10:00:05Z"});
  write_run(dir / "c", {.loss = 3, .steps = 1000, .started = "2030-01-01T10:00:15Z"});
  compare();
  EXPECT_EQ(column("update ms"), "2.00*|2.00*|2.00");
}

TEST_F(Report, JoinsSeedsAndMarksRunsThatDiffer) {
  write_run(dir / "base-1", {.loss = 3.0});
  write_run(dir / "base-2", {.loss = 3.2, .seed = 2});
  write_run(dir / "build", {.loss = 4, .seed = 3, .commit = "fff9999"});
  write_run(dir / "data", {.loss = 5, .seed = 4, .data_checksum = "2222"});
  write_run(dir / "model", {.loss = 6, .seed = 5, .dim = 32});
  compare();
  EXPECT_EQ(column("arm"), "base-*|build|data|model");
  EXPECT_EQ(column("seeds"), "2|1|1|1");
  EXPECT_EQ(column("notes"), "|other build|other data|other model");
  EXPECT_TRUE(mentions(
      notes(), {"commit is fff9999, not abc1234", "data.train checksum is 2222, not 1111", "model.dim is 32, not 16"}));
}

TEST_F(Report, FlagsALossUnderTheDocumentMask) {
  write_run(dir / "a", {.loss = 3});
  write_run(dir / "b", {.loss = 4, .seed = 2});
  write_run(dir / "masked", {.loss = 5, .seed = 3});
  std::string config = read_file(dir / "masked/config.yaml", 1 << 20);
  dir.write("masked/config.yaml", config.insert(config.find("steps:"), "document_mask: true, "));
  compare();
  EXPECT_TRUE(mentions(notes(), {"train.document_mask is true, not false"}));
}

TEST_F(Report, NeverMixesTrainingAndValidationLosses) {
  write_run(dir / "one/run", {.loss = 3});
  write_run(dir / "two/run", {.loss = 3.1, .validates = false});
  compare();
  EXPECT_EQ(column("arm"), "one/run|two/run");
  EXPECT_EQ(column("loss"), "3.5000|3.6000");
  EXPECT_TRUE(mentions(notes(), {"ranked by the training loss"}));
}

TEST(Curves, OfALongRunAreShortAndKeepItsMeansAndItsEnd) {
  const TempDir dir;
  std::string lines;
  for (int step = 1; step <= 10000; ++step) {
    const std::string number = std::to_string(step);
    for (const char* key : {R"({"step": )", R"(, "tokens": )", R"(, "loss": )", R"(, "val_loss": )"}) {
      lines.append(key).append(number);
    }
    lines += step == 5000 ? "}\r\n{\"step\": 50\n" : "}\n";
  }
  const LoggedMetrics metrics = read_metrics(dir.write("metrics.jsonl", lines), 10000);
  EXPECT_EQ(metrics.damaged_lines, 1);
  ASSERT_EQ(metrics.training.size(), 79);  // bins of 128 steps
  EXPECT_EQ(metrics.training[1].tokens, 256);
  EXPECT_EQ(metrics.training[1].loss, (129 + 256) / 2.0);
  EXPECT_EQ(metrics.validation[1].loss, 256);
  EXPECT_EQ(metrics.validation.back().loss, 10000);
  EXPECT_EQ(metrics.train_loss, (9801 + 10000) / 2.0);
}

}  // namespace
}  // namespace lathe
