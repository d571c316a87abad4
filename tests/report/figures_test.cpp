// What can be checked without a browser. browser_test.cpp measures whole figures.
#include <gtest/gtest.h>

#include <cmath>

#include "apps/report/plot.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

using Texts = std::vector<std::string>;

TEST(Lettering, BreaksAtSpacesThenPunctuationAndNeverWithinACharacter) {
  EXPECT_EQ(wrap_text("one two-three four", text_width("one two-three f")), (Texts{"one two-three", "four"}));
  EXPECT_EQ(wrap_text("muon-nesterov", text_width("muon-nes") + 2), (Texts{"muon-", "nesterov"}));
  EXPECT_EQ(wrap_text("学习率", 1), (Texts{"学", "习", "率"}));
}

TEST(Lettering, CutsOnlyWhatTheLinesCannotHold) {
  const double width = text_width("0000") + 5;
  EXPECT_EQ(fit_text("12345678", width, 2), (Texts{"1234", "5678"}));
  EXPECT_EQ(fit_text("12345678", width, 1), (Texts{"1…78"}));
}

TEST(Axis, IsLinearUnlessOutliersWouldFlattenTheRest) {
  EXPECT_FALSE(axis_for_all({1.3, 1.35, 1.4, 1.5, 1.6}, 5).is_logarithmic);
  // On a linear axis up to 3, the first four would get an eighth of the height.
  const PlotAxis axis = axis_for_all({1.3, 1.35, 1.4, 1.5, 3}, 5);
  // The median is 0.1 above the lowest, so distances count from 1.25: the value 1.5 is 5 times as far as 1.3, and 3
  // is 35.
  EXPECT_NEAR((axis.fraction(1.5) - axis.fraction(1.3)) / (axis.fraction(3) - axis.fraction(1.3)),
              std::log(5) / std::log(35), 1e-12);
  for (const Tick& tick : axis.ticks) EXPECT_NEAR(std::stod(tick.label), tick.value, 1e-12);
}

TEST(Axis, HoldsEveryValueAndHasTicks) {
  const std::vector<std::vector<double>> cases = {{2}, {0, 0}, {0, 0, 9}, {3, 3.0001, 3.1}, {1.3, 1.4, 1.5, 3e38}};
  for (const std::vector<double>& values : cases) {
    const PlotAxis axis = axis_for_all(values, 5);
    EXPECT_GE(axis.ticks.size(), 2) << values.back();
    for (const double value : values) EXPECT_LT(std::abs(axis.fraction(value) - 0.5), 0.5) << value;
  }
}

TEST(Plot, GroupsAreEvenAndRepeatNoColour) {
  const auto sizes = [](size_t count) {
    return mapped(in_groups(std::vector<Line>(count)), [](const auto& group) { return group.size(); });
  };
  EXPECT_EQ(sizes(8), (std::vector<size_t>{8}));
  EXPECT_EQ(sizes(9), (std::vector<size_t>{5, 4}));
  EXPECT_EQ(sizes(29), (std::vector<size_t>{8, 7, 7, 7}));
}

}  // namespace
}  // namespace lathe
