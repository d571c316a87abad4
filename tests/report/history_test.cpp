#include "apps/report/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include "apps/report/colour_scale.h"
#include "apps/report/history_figures.h"
#include "tests/apps/workspace.h"
#include "tests/report/made_up.h"

namespace lathe {
namespace {

std::vector<StepLoss> noisy_curve(int steps, double noise, const std::function<double(double)>& trend) {
  std::mt19937_64 engine(1);
  std::normal_distribution<double> normal(0, noise);
  std::vector<StepLoss> losses(steps);
  for (int i = 0; i < steps; ++i) losses[i] = {i + 1.0, trend(i + 1) + normal(engine)};
  return losses;
}

double falling(double step) { return 2 + 9 / std::sqrt(step); }

TEST(Spikes, AHealthyCurveHasNone) {
  for (const double noise : {1e-9, 0.01, 0.2}) {
    EXPECT_EQ(find_spikes(noisy_curve(5000, noise, falling)).size(), 0) << noise;
    EXPECT_EQ(find_spikes(noisy_curve(300, noise, [](double step) { return 11 - step / 40; })).size(), 0) << noise;
  }
  // Far outside the noise, but only 2%.
  EXPECT_EQ(find_spikes(noisy_curve(200, 1e-9, [](double step) { return step == 100 ? 3.06 : 3; })).size(), 0);
}

TEST(Spikes, EachIsFoundOnceWithItsStartAndPeak) {
  std::vector<StepLoss> losses = noisy_curve(1000, 0.02, falling);
  for (const auto& [step, rise] : {std::pair{3, 9.0}, {300, 1}, {301, 4}, {302, 2}, {310, 1}, {335, 0.5}}) {
    losses[step - 1].loss += rise;
  }
  losses.back().loss = INFINITY;
  const std::vector<Spike> spikes = find_spikes(losses);
  EXPECT_EQ(describe_spikes(spikes), "4 loss spikes, at steps 3, 300, 335 and 1000");
  EXPECT_EQ(spikes.at(1).peak.step, 301);
  EXPECT_NEAR(spikes.at(1).usual, falling(268), 0.02);
}

TEST(Spikes, AJumpThatStaysIsOne) {
  const auto jump = [](double step) { return step < 200 ? 3 : 5; };
  EXPECT_EQ(describe_spikes(find_spikes(noisy_curve(600, 0.05, jump))), "1 loss spike, at step 200");
}

TEST(ColourScale, LightnessRisesInEqualSteps) {
  const auto lightness = [](int shade) {  // CIE's L*, which is not the space that the colours were made in
    const auto light = [&](int digit) {
      return std::pow((std::stoi(colour_of(shade).substr(digit, 2), nullptr, 16) / 255.0 + 0.055) / 1.055, 2.4);
    };
    return 116 * std::cbrt(0.2126 * light(1) + 0.7152 * light(3) + 0.0722 * light(5)) - 16;
  };
  for (int shade = 1; shade < kShades; ++shade) EXPECT_NEAR(lightness(shade) - lightness(shade - 1), 2.2, 0.7) << shade;
}

TEST(ColourScale, IsLogarithmicWhereThatFitsAndSurvivesAnOutlier) {
  std::vector<double> values = {0, 1e30};
  for (int i = 0; i <= 400; ++i) values.push_back(std::pow(10.0, i / 100.0));
  const ColourScale wide(values);
  EXPECT_NEAR(wide.shade_of(100), kShades / 2.0, 3);
  EXPECT_EQ(wide.shade_of(0), 0);
  EXPECT_EQ(wide.shade_of(1e30), kShades - 1);
  EXPECT_TRUE(wide.has_lower && wide.has_higher);
  EXPECT_EQ(ColourScale({-10, 0, 30}).shade_of(0), kShades / 4);
  for (const double only : {-1, 0, 5}) EXPECT_EQ(ColourScale({only, only}).shade_of(only), 0);
}

class Maps : public Workspace {
 protected:
  using Members = std::function<std::string(int step)>;

  static std::string lines(int steps, int every, const Members& members) {
    std::string text;
    for (int step = every; step <= steps; step += every) {
      text += fmt::format(R"({{"step":{},"tokens":{},{}}})", step, 1000 * step, members(step)) + "\n";
    }
    return text;
  }

  static std::string ordinary(int step) {
    return fmt::format(R"("layers":{{"activation_rms":[1,{0}],"max_logit":[-2,{1}]}},"params":{{)"
                       R"("embedding.weight":{{"update_over_weight":0.01}},)"
                       R"("blocks.1.mlp.up.weight":{{"update_over_weight":{0}e-3,"stable_rank":{0}}}}},)"
                       R"("noise":{{"gradient_square":2,"trace":600}})",
                       step, step == 30 ? "null" : "3");
  }

  History history_of(const std::string& text) const {
    History history;
    read_diagnostics(dir.write(kDiagnosticsLog, text).parent_path(), history);
    return history;
  }
};

TEST_F(Maps, OneOddStepAmongManySurvives) {
  const auto members = [](int step) {
    return fmt::format(R"("loss":{0},"layers":{{"activation_rms":[{0},{1}]}},"params":{{"w":{{"stable_rank":{2}}}}})",
                       step == 1234 ? 7 : 3, step == 77 ? "null" : "1", step == 2345 ? 1 : 9);
  };
  const std::string text = lines(3000, 1, members);
  History history = read_losses(dir.write("metrics.jsonl", text).parent_path());
  read_diagnostics(dir.write(kDiagnosticsLog, text).parent_path(), history);
  const std::string svg = history_figures(history, "").at(0).svg;
  // Bins of 32 steps are the narrowest of which 128 are enough.
  EXPECT_TRUE(mentions(svg, {"layer 0: largest 7 in steps 1216 to 1247", "layer 1: not finite in steps 64 to 95",
                             "Spike at step 1234: from 3.0000 to 7.0000"}));
  EXPECT_LT(svg.size(), 30000);
  const BinnedRow& ranks = history.maps[4].at(0).rows.at(kNoLayer);
  EXPECT_EQ(ranks[2345 / 32], 1);
  EXPECT_EQ(std::ranges::count(ranks, 9.0F), 3000 / 32);
}

TEST_F(Maps, ACellLiesUnderItsStepsAndInItsLayer) {
  const auto members = [](int step) { return fmt::format(R"("layers":{{"max_logit":[1,{}]}})", step == 20 ? 2 : 1); };
  const std::string svg = history_figures(history_of(lines(30, 10, members)), "").at(0).svg;
  // The 30 steps take the pixels from 152 to 620, and the rows, of 18 each, begin at 240.
  EXPECT_TRUE(mentions(svg, {colour_of(kShades - 1) + R"(" d="m386 267h156")",
                             colour_of(0) + R"(" d="m230 249h390m-390 18h156m156 0h78")"}));
}

TEST_F(Maps, TheNoiseScaleIsARatioOfMeans) {
  // Single ratios are 100 and -300, whose mean is negative. The means are 300 and 1.
  const auto members = [](int step) {
    return fmt::format(R"("noise":{{"gradient_square":{},"trace":300}})", step % 2 == 0 ? 3 : -1);
  };
  const std::vector<NoiseScale> scales = noise_scales(history_of(lines(100, 1, members)));
  EXPECT_TRUE(std::isnan(scales.at(0).tokens));
  EXPECT_NEAR(scales.at(50).tokens, 300, 50);
}

TEST_F(Maps, ADamagedOrResavedFileGivesTheSameFigures) {
  write_run(dir / "run", {});
  const std::string clean = lines(40, 10, ordinary);
  dir.write("run/diagnostics.jsonl", clean);
  ASSERT_TRUE(succeeds(lathe({"report", "run", "--to", "clean"})));
  for (const std::string name : {"layers", "update-over-weight", "stable-rank"}) {
    EXPECT_TRUE(mentions(read("clean/report.html"), {read("clean/figures/steps-run-" + name + ".svg")})) << name;
  }
  EXPECT_FALSE(exists("clean/figures/steps-run-spectral-norm.svg"));
  EXPECT_TRUE(mentions(read("clean/report.html"), {"no loss spike", "mlp.up, layer 1: least 10 at step 10",
                                                   ">embedding<", ">not finite<", "Gradient noise scale"}));

  std::string messy = "\xEF\xBB\xBF" + lines(20, 10, ordinary) + R"({"step":999,"tokens":999000})" + "\n" +
                      clean.substr(clean.find(R"({"step":30)")) + "\n{garbage\n" + lines(10, 10, ordinary) +
                      R"({"step":50,"to)";
  for (size_t at = 0; (at = messy.find('\n', at)) != std::string::npos; at += 2) messy.insert(at, "\r");
  dir.write("run/diagnostics.jsonl", messy);
  EXPECT_TRUE(fails(0, lathe({"report", "run", "--to", "messy"}), {"diagnostics.jsonl: left out 3 lines"}));
  EXPECT_EQ(snapshot("messy/figures").size(), snapshot("clean/figures").size());
  EXPECT_EQ(read("messy/report.html"), read("clean/report.html"));
}

TEST_F(Maps, NamesStayTextAndOddValuesAreLeftOut) {
  write_run(dir / "runs/<b>&", {.steps_done = 0, .status = "running"});
  dir.write(
      "runs/<b>&/diagnostics.jsonl", lines(1, 1, [](int) {
        return R"("layers":{"max_logit":[[],"x",1e300]},"noise":[],"params":{"a":1,"blocks.-1.a":{"stable_rank":0},)"
               R"("blocks.0.<img src=x>\u001b":{"stable_rank":null}})";
      }));
  ASSERT_TRUE(succeeds(lathe({"report", "runs", "--to", "out"})));
  EXPECT_TRUE(mentions(read("out/figures/steps-_b__-stable-rank.svg"), {"&#60;img src=x&#62;", ">blocks.-1.a<"}));
  for (const char* part : {"<img", "<b>", "\x1b", "nan", "inf"}) {
    EXPECT_EQ(read("out/report.html").find(part), std::string::npos) << part;
  }
}

TEST_F(Maps, ASpikeIsShownWithoutDiagnostics) {
  write_run(dir / "run", {});
  ASSERT_TRUE(succeeds(lathe({"report", "run"})));
  EXPECT_EQ(read("run/report.html").find("Loss spikes"), std::string::npos);
  dir.write("run/metrics.jsonl",
            lines(40, 1, [](int step) { return fmt::format(R"("loss":{})", step == 25 ? 5 : 3); }));
  ASSERT_TRUE(succeeds(lathe({"report", "run"})));
  EXPECT_TRUE(mentions(read("run/report.html"), {"1 loss spike, at step 25", read("run/figures/steps-run-loss.svg")}));
}

TEST_F(Maps, ASweepShowsBestAndDivergedTrialsUpToALimit) {
  MadeUpSweep sweep(dir / "sweep");
  sweep.add("a", {.loss = 4, .lr = 0.001});
  sweep.add_winner("a", {});
  for (int i = 45; i > 0; --i) sweep.add("a", {.lr = 1.0 * i, .steps_done = 20, .status = "diverged"});
  sweep.add_winner("b", {.loss = 3.5});
  sweep.save();
  for (const TrialRecord& trial : sweep.record.trials) {
    dir.write("sweep/" + trial.folder + "/diagnostics.jsonl", lines(20, 10, ordinary));
  }
  ASSERT_TRUE(succeeds(lathe({"report", "sweep"})));
  EXPECT_TRUE(mentions(read("sweep/figures/steps-a-layers.svg"), {"trials/2: finished"}));
  EXPECT_TRUE(mentions(read("sweep/figures/steps-a-diverged-layers.svg"), {"trials/47: diverged"}));
  EXPECT_TRUE(exists("sweep/figures/steps-b-layers.svg"));
  EXPECT_TRUE(exists("sweep/figures/steps-a-diverged-38-layers.svg"));
  EXPECT_FALSE(exists("sweep/figures/steps-a-diverged-39-layers.svg"));
  EXPECT_FALSE(exists("sweep/figures/steps-a-2-layers.svg"));
  EXPECT_TRUE(mentions(read("sweep/report.html"), {"trials/3</code></summary><p>Not drawn"}));
}

}  // namespace
}  // namespace lathe
