#include <gtest/gtest.h>

#include <cmath>

#include "apps/report/plot.h"
#include "apps/report/speed_up.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"
#include "tests/report/made_up.h"
#include "tests/support/compare.h"

namespace lathe {
namespace {

ScalingLaw published_adamw_law() {
  const auto& [one, two, four, eight] = kPublished[0].losses;
  return fit_scaling_law({{8, eight}, {1, one}, {2, two}, {4, four}}).value.value();
}

// The losses are rounded to three decimals, so the gap between two is uncertain by 0.001. That moves a speed-up by the
// share 0.001 / (b (L - c)), and the listed speed-up is itself rounded.
double rounding_error(double speed_up, double loss) { return 0.005 + speed_up * 0.001 / (0.495 * (loss - 3.111)); }

TEST(SpeedUp, ReproducesThePublishedOnes) {
  const ScalingLaw law = published_adamw_law();
  EXPECT_NEAR(law.a, 0.418, 5e-4);
  EXPECT_NEAR(law.b, 0.495, 2e-3);
  EXPECT_NEAR(law.c, 3.111, 5e-4);
  for (size_t i = 1; i < kPublished.size(); ++i) {
    const PublishedResult& result = kPublished.at(i);
    EXPECT_NEAR(token_speed_up(law, {1, result.losses[0]}).value.value(), result.first_speed_up,
                rounding_error(result.first_speed_up, result.losses[0]))
        << result.name;
    EXPECT_NEAR(token_speed_up(law, {8, result.losses[3]}).value.value(), result.last_speed_up,
                rounding_error(result.last_speed_up, result.losses[3]))
        << result.name;
  }
}

TEST(SpeedUp, RecoversAnExactLawInAnyUnit) {
  const auto loss_at = [](double tokens) { return 400 * std::pow(tokens, -0.28) + 1.7; };
  const ScalingLaw law =
      fit_scaling_law({{1e9, loss_at(1e9)}, {3e9, loss_at(3e9)}, {1e10, loss_at(1e10)}}).value.value();
  EXPECT_NEAR(law.b, 0.28, 1e-5);
  EXPECT_NEAR(law.c, 1.7, 1e-4);
  EXPECT_NEAR(token_speed_up(law, {2e9, loss_at(5e9)}).value.value(), 2.5, 1e-4);
}

// These lie on 6 D^-0.05 - 2. With c = 0 they are close to the power law through the two ends.
TEST(SpeedUp, HasNoNegativeFloor) {
  const auto loss_at = [](double tokens) { return 6 * std::pow(tokens, -0.05) - 2; };
  const ScalingLaw law = fit_scaling_law({{1, loss_at(1)}, {2, loss_at(2)}, {4, loss_at(4)}}).value.value();
  EXPECT_EQ(law.c, 0);
  EXPECT_NEAR(law.a, 4, 2e-3);
  EXPECT_NEAR(law.b, std::log(loss_at(1) / loss_at(4)) / std::log(4), 1e-4);
}

TEST(SpeedUp, RefusesAFitThatTheLossesCannotCarry) {
  const auto refusal = [](const std::vector<BudgetLoss>& points) { return fit_scaling_law(points).refusal; };
  EXPECT_TRUE(mentions(refusal({{1, 3.5}, {2, 3.4}}), {"3 or more", "has 2"}));
  EXPECT_TRUE(mentions(refusal({{10, 3.5}, {11, 3.4}, {12, 3.35}}), {"factor of 2"}));
  EXPECT_TRUE(mentions(refusal({{1, 3.5}, {2, 3.4}, {4, 3.41}}), {"does not fall from 2 to 4"}));
  EXPECT_TRUE(mentions(refusal({{1, 3.5}, {2, 3.45}, {4, 3.2}}), {"misses its own loss"}));
  EXPECT_TRUE(mentions(refusal({{1, 3.5}, {2, 3.499}, {4, 3.498}}), {"do not level off"}));
  EXPECT_TRUE(mentions(refusal({{1, 3.9}, {2, 3.5}, {4, 3.49}, {8, 3.3}, {16, 3.29}}), {"misses its own loss"}));
}

TEST(SpeedUp, RefusesToExtrapolateFar) {
  const ScalingLaw law = published_adamw_law();
  EXPECT_TRUE(mentions(token_speed_up(law, {8, 3.1}).refusal, {"never gets as low"}));
  EXPECT_TRUE(mentions(token_speed_up(law, {8, law.loss_at(17)}).refusal, {"more than twice"}));
  EXPECT_TRUE(mentions(token_speed_up(law, {1, law.loss_at(0.45)}).refusal, {"less than half"}));
}

// Each side has a standard deviation of 1, so the limit is t(4) sqrt(2/3) = 2.776 x 0.8165 = 2.267.
TEST(SeedNoise, EqualSpreadsGiveStudentsTest) {
  EXPECT_NEAR(margin_of_difference({-1, 0, 1}, {4, 5, 6}, {}), 2.267, 1e-3);
}

// Only one side varies, which leaves it 2 degrees of freedom: t(2) sqrt(1/3) = 4.303 x 0.5774 = 2.484.
TEST(SeedNoise, UnequalSpreadsCostDegreesOfFreedom) {
  EXPECT_NEAR(margin_of_difference({-1, 0, 1}, {2, 2, 2}, {}), 2.484, 1e-3);
}

// t(20) sqrt(2) = 2.086 x 1.4142 = 2.950.
TEST(SeedNoise, SingleSeedsBorrowTheNoiseOfOthers) {
  EXPECT_NEAR(margin_of_difference({0}, {7}, {1, 20}), 2.950, 2e-3);
  const Noise pooled = pooled_noise({{0, 2}, {5}, {10, 13, 16}}).value();
  EXPECT_DOUBLE_EQ(pooled.variance, (2.0 + 18) / 3);
  EXPECT_EQ(pooled.degrees_of_freedom, 3);
  EXPECT_FALSE(pooled_noise({{1}, {2}}));
}

TEST(Smoothing, KeepsALineToItsEndAndDampsNoise) {
  std::vector<double> x;
  std::vector<double> line;
  std::vector<double> noisy;
  for (int i = 1; i <= 100; ++i) {
    x.push_back(i);
    line.push_back(5 - 0.02 * i);
    noisy.push_back(line.back() + (i % 2 == 0 ? 0.1 : -0.1));
  }
  for (const size_t i : {0, 1, 50, 99}) EXPECT_NEAR(smoothed(x, line, 15)[i], line[i], 1e-12);
  EXPECT_NEAR(smoothed(x, noisy, 15)[50], line[50], 0.001);
  EXPECT_NEAR(smoothed(x, noisy, 15)[99], line[99], 0.03);
}

TEST(Axes, LeaveOutFarOutliersAndHaveRoundTicks) {
  EXPECT_EQ(largest_ordinary({1.30, 1.31, 1.35, 1.40, 1.45, 9}), 1.45);
  EXPECT_EQ(largest_ordinary({1.3, 9}), 9);
  EXPECT_EQ(largest_ordinary({1.28, 1.29, 1.30, 1.32, 1.42}), 1.42);
  std::string labels;
  for (const PlotAxis& axis : {linear_axis(1.29, 1.52, 5), learning_rate_axis(2e-4, 5e-3)}) {
    for (const Tick& tick : axis.ticks) labels += tick.label + " ";
  }
  EXPECT_EQ(labels, "1.30 1.35 1.40 1.45 1.50 3e-4 0.001 0.003 ");
}

TEST(ReportText, KeepsNamesText) {
  EXPECT_EQ(escape_markup("<a href='x'>&\"\x1b\xff"), "&#60;a href=&#39;x&#39;&#62;&#38;&#34;\uFFFD\uFFFD");
  for (const std::string formula : {"=1+1", "+1", "-1", "@SUM(A1)", " =1"}) EXPECT_EQ(csv_text(formula), "'" + formula);
  EXPECT_EQ(csv_text("\t=1"), "' =1");
  EXPECT_EQ(csv_text("a,\"b\"\n=c"), "\"a,\"\"b\"\" =c\"");
  EXPECT_EQ(csv_text("muon-1"), "muon-1");
  EXPECT_EQ(shorten("αβγδεζηθ", 5), "αβ…ηθ");
}

}  // namespace
}  // namespace lathe
