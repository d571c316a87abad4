#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/report/scaling.h"
#include "apps/report/scaling_figure.h"
#include "apps/report/tables.h"
#include "apps/report/text.h"
#include "tests/apps/workspace.h"
#include "tests/report/made_up.h"

namespace lathe {
namespace {

// Attention, the MLP and three norms: 2608, 7264 and 22720 for the widths 16, 32 and 64.
int64_t parameters_at(int64_t dim) { return 4 * dim * dim + 3 * dim * 32 + 3 * dim; }

class Sizes : public Workspace {
 protected:
  // The budgets are 1, 2 and 4 times `steps`. AdamW ends at floor + (tokens / the smallest budget)^-0.5, and the other
  // arm as if it had `gain` times the tokens. That one's steps take a quarter longer.
  void add_size(const std::string& size, int64_t dim, int64_t steps, double gain, int seeds = 1) {
    for (const int times : {1, 2, 4}) {
      for (int seed = 1; seed <= seeds; ++seed) {
        const double floor = 32.0 / static_cast<double>(dim) + 0.004 * (2 * seed - seeds - 1);
        MadeUpRun run{
            .loss = floor + std::pow(times, -0.5), .seed = seed, .steps = steps * times, .dim = dim, .size = size};
        add("adamw", run);
        run.optimizer = "lion";
        run.loss = floor + std::pow(gain * times, -0.5);
        run.step_ms = 12.5;
        add("lion", run);
      }
    }
  }

  void add(const std::string& arm, const MadeUpRun& run) {
    if (run.seed == 1) {
      sweep.add_winner(arm, run);
    } else {
      sweep.add(arm, run);
    }
  }

  // These budgets are the same tokens per parameter, to within 1%.
  void add_sizes(int seeds = 1) {
    add_size("small", 16, 50, 1.6, seeds);
    add_size("medium", 32, 140, 1.4, seeds);
    add_size("large", 64, 440, 1.2, seeds);
  }

  void compare() {
    sweep.save();
    all = collect_runs({dir / "out"});
    findings = compare_runs(all, std::nullopt);
    scaling = study_scaling(all, findings);
  }

  const Chart* chart(const std::string& name) const {
    for (const ScalingSection& section : scaling) {
      const auto found = std::ranges::find(section.charts, name, &Chart::name);
      if (found != section.charts.end()) return &*found;
    }
    return nullptr;
  }

  // An arm's row of a chart's table, with a bar between its cells.
  std::string row(const std::string& name, const std::string& arm) const {
    if (chart(name) == nullptr) return "no such chart";
    const Table table = scaling_table(*chart(name));
    const auto index = std::ranges::find(table[0].cells, arm) - table[0].cells.begin();
    std::string text;
    for (size_t i = 1; i < table.size(); ++i) text += table[i].cells.at(index) + "|";
    return text;
  }

  std::string notes() const {
    std::string text = join(findings.notes, "\n");
    for (const ScalingSection& section : scaling) text += join(section.notes, "\n");
    return text;
  }

  MadeUpSweep sweep{dir / "out"};
  Collection all;
  Findings findings;
  std::vector<ScalingSection> scaling;
};

TEST_F(Sizes, EachHasItsOwnBaselineAndTheyMeetAtEqualTokensPerParameter) {
  add_sizes();
  compare();
  ASSERT_EQ(findings.comparisons.size(), 9);
  EXPECT_EQ(findings.comparisons[3].label(), "medium, 560K tokens");
  EXPECT_EQ(scaling[0].heading, "Scaling at 38 tokens per parameter");
  // The slope of log(1.6, 1.4, 1.2) against log(2608, 7264, 22720), and that line at 2608.
  EXPECT_EQ(row("speed-up-by-size", "lion"), "1.60×|1.40×|1.20×|-0.133|1.60×|");
  EXPECT_EQ(row("time-speed-up-by-size", "lion"), "1.28×|1.12×|0.96×|-0.133|1.28×|");
  EXPECT_TRUE(mentions(notes(), {"No interval for adamw and lion: with one seed"}));
  EXPECT_EQ(notes().find("Other model"), std::string::npos);

  // 6 for each weight of the head and those but the norms, and 12 C for each of 100 keys.
  const double flops = 6 * (parameters_at(32) + 256 * 32 - 3 * 32) + 12 * 32 * 100;
  EXPECT_EQ(chart("loss-by-compute")->trends[0].readings[1].x, flops * 280'000);
}

TEST_F(Sizes, MayShareTheirBudgets) {
  add_size("small", 16, 40, 1.6);
  add_size("large", 64, 40, 1.2);
  sweep.add_winner("wide", {.loss = 2.5, .dim = 64, .size = "small"});
  compare();
  EXPECT_EQ(findings.comparisons.size(), 6);
  EXPECT_EQ(scaling[0].heading, "Scaling at 40K tokens");
  EXPECT_EQ(row("speed-up-by-size", "lion"), "1.60×|1.20×|withheld|");
  EXPECT_TRUE(mentions(notes(), {"3 or more sizes", "Other model in trials/13: ", "model.dim is 64, not 16",
                                 "withheld for wide at small 40K: the baseline has other data or another model"}));
}

TEST_F(Sizes, WithoutMatchingBudgetsAreNotCompared) {
  add_size("small", 16, 40, 1.6);
  add_size("large", 64, 70, 1.2);
  compare();
  EXPECT_EQ(chart("speed-up-by-size"), nullptr);
  EXPECT_TRUE(mentions(notes(), {"no two sizes have the same tokens"}));
}

TEST_F(Sizes, APlainRunJoinsTheOneWithItsModel) {
  add_sizes();
  sweep.save();
  write_run(dir / "plain", {.optimizer = "muon", .loss = 1 + std::pow(3, -0.5), .steps = 280, .dim = 32});
  all = collect_runs({dir / "out", dir / "plain"});
  findings = compare_runs(all, std::nullopt);
  EXPECT_EQ(findings.comparisons.at(3).entries.at(0).arm, "plain");
  EXPECT_NEAR(findings.comparisons.at(3).entries.at(0).speed_up.value.value(), 1.5, 1e-3);
}

TEST_F(Sizes, TimesAreMarkedOnSharedHardwareAndWithheldOnOther) {
  add_sizes();
  for (TrialRecord& trial : sweep.record.trials) trial.shared_hardware = trial.size == "small" && trial.arm == "adamw";
  const std::string starts = "out/" + sweep.record.trials.at(15).folder + "/starts.jsonl";
  std::string text = read(starts);
  dir.write(starts, text.replace(text.find("a CPU"), 5, "a GPU"));
  compare();
  EXPECT_EQ(row("time-speed-up-by-size-2", "lion"), "1.28×*|1.12×|withheld|withheld|");
  EXPECT_TRUE(mentions(notes(), {"in time is withheld for lion at large 880K", "other hardware", "* marks times"}));
}

TEST_F(Sizes, TheTargetIsTheBaselinesBestLossUnlessGiven) {
  add_sizes();
  compare();
  EXPECT_EQ(row("tokens-to-target", "adamw"), "200K|560K|1.76M|");
  EXPECT_EQ(row("tokens-to-target", "lion"), "125K|400K|1.47M|");
  EXPECT_EQ(row("time-to-target", "lion"), "1.56 s|5.00 s|18.3 s|");
  EXPECT_TRUE(mentions(notes(), {"the baseline's best loss"}));

  // Medium needs 140K (1.6 - 1)^-2 tokens. Large needs 440K (1.6 - 0.5)^-2, and small levels off at 2.
  sweep.record.target = Target{1.6, 0};
  compare();
  EXPECT_EQ(row("tokens-to-target", "adamw"), "withheld|389K|364K|");
  EXPECT_TRUE(mentions(notes(), {"sweep.target.loss", "never gets as low", "score of adamw at medium: 560 steps",
                                 "score of adamw at small: none"}));
}

TEST_F(Sizes, TwoBudgetsGiveTheTargetOnlyBetweenThem) {
  for (const auto& [arm, loss] : {std::pair{"adamw", 3.0}, std::pair{"lion", 3.3}}) {
    sweep.add_winner(arm, {.loss = loss + 0.4, .steps = 40});
    sweep.add_winner(arm, {.loss = loss, .steps = 160});
  }
  sweep.record.target = Target{3.2, 0};
  compare();
  EXPECT_EQ(row("tokens-to-target", "adamw"), "80K|");
  EXPECT_EQ(row("tokens-to-target", "lion"), "withheld|");
}

// The loss is higher by log2(lr / 0.0125)^2 / 10 at the small size. The other two tried too little.
TEST_F(Sizes, TheBestRateLiesBetweenThoseTriedAndNeverAtAnEdge) {
  add_sizes();
  const auto add_rate = [&](const char* size, int64_t dim, int64_t steps, double lr, const char* status = "finished") {
    const double rise = (std::pow(std::log2(lr / 0.0125), 2) - std::pow(std::log2(0.01 / 0.0125), 2)) / 10;
    const double loss = 32.0 / static_cast<double>(dim) + 1 + rise;
    return &sweep.add("adamw", {.loss = loss, .lr = lr, .steps = steps, .status = status, .dim = dim, .size = size});
  };
  for (const double lr : {0.001, 0.004, 0.03}) add_rate("small", 16, 50, lr);
  for (const double lr : {0.0025, 0.005}) add_rate("medium", 32, 140, lr);
  add_rate("large", 64, 440, 0.005);
  add_rate("large", 64, 440, 0.02, "diverged");
  compare();
  EXPECT_EQ(row("lr-by-size", "adamw"), "0.0125|withheld|withheld|withheld|");
  EXPECT_TRUE(mentions(notes(), {"at the edge"}));
}

// The seeds differ by 0.2, and the rates by 0.001.
TEST_F(Sizes, ARateThatTheNoiseHidesIsUnbounded) {
  for (const auto& [size, dim] : {std::pair{"small", 16}, std::pair{"large", 32}}) {
    sweep.add_winner("adamw", {.dim = dim, .size = size});
    sweep.add("adamw", {.loss = 3.2, .seed = 2, .dim = dim, .size = size});
    for (const double lr : {0.005, 0.02}) sweep.add("adamw", {.loss = 3.001, .lr = lr, .dim = dim, .size = size});
  }
  compare();
  ASSERT_EQ(row("lr-by-size", "adamw"), "0.01 [?, ?]|0.01 [?, ?]|withheld|");
  const std::string figure = scaling_figure(*chart("lr-by-size"));
  EXPECT_TRUE(mentions(figure, {"unbounded"}));
  for (const char* part : {"nan", "inf"}) EXPECT_EQ(figure.find(part), std::string::npos);
}

TEST(PowerLaw, NeedsThreeSizesThatDiffer) {
  EXPECT_TRUE(mentions(fit_power_law({{1, {3.0}}, {2, {}}, {4, {2.0}}}, 1).exponent.refusal, {"3 or more"}));
  EXPECT_TRUE(mentions(fit_power_law({{10, {3.0}}, {12, {2.5}}, {14, {2.0}}}, 1).exponent.refusal, {"factor of 2"}));
}

TEST_F(Sizes, TheReportLeadsWithScalingAndIsTheSameEachTime) {
  add_size("small", 16, 50, 1.6, 2);
  add_size("../<b>", 32, 140, 1.4, 2);
  add_size("large", 64, 440, 1.2, 2);
  sweep.save();
  const Outcome outcome = lathe({"report", "out"});
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_TRUE(outcome.out.starts_with("Speed-up in tokens over adamw")) << outcome.out;
  EXPECT_TRUE(mentions(outcome.out, {"1.60× [1.", "large, 1.76M tokens", "6 more tables"}));
  const std::string page = read("out/report.html");
  EXPECT_TRUE(mentions(page, {"large, 440K tokens"}));
  EXPECT_EQ(page.find("<b>"), std::string::npos);
  for (const std::string name :
       {"speed-up-by-size", "time-speed-up-by-size-1", "loss-by-compute", "tokens-to-target", "time-to-target",
        "final-loss-small-50000", "final-loss-size+2-140000", "loss-by-budget-large"}) {
    EXPECT_TRUE(mentions(page, {">figures/" + name + ".svg<", read("out/figures/" + name + ".svg")}));
  }
  EXPECT_TRUE(mentions(read("out/results.csv"), {",cause,size\n", ",large\n"}));
  ASSERT_TRUE(succeeds(lathe({"report", "out", "--to", "again"})));
  EXPECT_EQ(read("again/report.html"), page);
}

}  // namespace
}  // namespace lathe
