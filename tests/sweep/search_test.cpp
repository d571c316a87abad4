// The searches, on losses that are formulas.
#include "apps/sweep/search.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <map>

#include "runtime/config/section.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

using Values = std::vector<double>;
using Rounds = std::vector<std::vector<Values>>;
using Keys = std::vector<std::string>;

Axis listed(const std::string& key, const std::string& list, int extensions = 4) {
  return {key, parse_yaml(list, "test").children, extensions};
}

std::string text_at(const Axis& axis, int position) { return axis.at(position).value_or(ConfigNode()).text; }

struct History {
  Rounds rounds;  // the trials that could run side by side, in turn
  Values best;
  Keys edges;
};

// A loss of NaN stands for an invalid configuration.
History run_search(const SearchSpace& space, const std::function<double(const Values&)>& loss) {
  const auto values_at = [&](const Point& point) {
    Values values(point.size());
    for (size_t i = 0; i < point.size(); ++i) values[i] = number_in(space.axes[i].at(point[i]).value()).value();
    return values;
  };
  std::map<Point, std::optional<double>> known;
  for (History history;;) {
    const SearchState state = replay_search(
        space, [&](const Point& point) { return known[point]; },
        [&](const Point& point) { return !std::isnan(loss(values_at(point))); });
    if (state.is_done) return {history.rounds, state.best ? values_at(*state.best) : Values(), state.edges};
    history.rounds.emplace_back();
    for (const Point& point : state.points) {
      if (known[point]) continue;
      known[point] = loss(values_at(point));
      history.rounds.back().push_back(values_at(point));
    }
  }
}

std::function<double(const Values&)> bowl_at(double best) {
  return [best](const Values& x) { return std::abs(std::log2(x[0] / best)); };
}

SearchSpace descent(std::vector<Axis> axes, Point start, double threshold = 0) {
  return {SearchMethod::coordinate, std::move(axes), std::move(start), threshold};
}

TEST(Axis, SortsNumbersAndContinuesAtTheRatioOfEachEnd) {
  const Axis axis = listed("x", "[0.3, 5e-2, 0.1]");
  const Keys expected = {"0.0125", "0.025", "0.05", "0.1", "0.3", "0.9", "2.7"};
  for (int i = -2; i <= 4; ++i) EXPECT_EQ(text_at(axis, i), expected[i + 2]);
}

TEST(Axis, EndsWhereItsKindOfNumberDoes) {
  EXPECT_EQ(text_at(listed("x", "[0, 0.1]"), -1), "");
  EXPECT_EQ(text_at(listed("x", "[0, 0.1]"), 2), "0.2");
  EXPECT_EQ(text_at(listed("x", "[fp32, bf16]"), 2), "");
  EXPECT_EQ(text_at(listed("x", "[3]"), 1), "");

  Axis whole = listed("x", "[2, 5]");
  whole.keep_whole();
  EXPECT_EQ(text_at(whole, 2), "13");
  EXPECT_EQ(text_at(whole, -1), "1");
  EXPECT_EQ(text_at(whole, -3), "");

  Axis beta = listed("x", "[0.9, 0.95]");
  beta.keep_below_one();
  EXPECT_EQ(text_at(beta, 2), "0.975");
  EXPECT_EQ(text_at(beta, 3), "0.9875");
}

TEST(GridSearch, AsksForEveryPointAtOnceAndNamesAnEdgeThatWon) {
  const SearchSpace space{SearchMethod::grid, {listed("x", "[1, 2, 4]"), listed("y", "[1, 3]")}, {1, 0}, 0};
  const History history = run_search(space, [](const Values& v) { return std::abs(v[0] - 2) - v[1]; });
  EXPECT_EQ(history.rounds, (Rounds{{{1, 1}, {1, 3}, {2, 1}, {2, 3}, {4, 1}, {4, 3}}}));
  EXPECT_EQ(history.best, (Values{2, 3}));
  EXPECT_EQ(history.edges, Keys{"y"});
}

TEST(CoordinateDescent, ExtendsTheBestEdgeUntilTheLossRises) {
  const History up = run_search(descent({listed("x", "[1, 2, 4]")}, {1}), bowl_at(16));
  EXPECT_EQ(up.rounds, (Rounds{{{2}, {1}, {4}}, {{8}}, {{16}}, {{32}}}));
  EXPECT_EQ(up.best, Values{16});
  EXPECT_EQ(up.edges, Keys{});

  const History down = run_search(descent({listed("x", "[1, 2, 4]")}, {0}), bowl_at(1));
  EXPECT_EQ(down.rounds, (Rounds{{{1}, {2}, {4}}, {{0.5}}}));
  EXPECT_EQ(down.best, Values{1});
}

TEST(CoordinateDescent, DoesNotExtendAnEdgeThatItOnlyStartedOn) {
  EXPECT_EQ(run_search(descent({listed("x", "[1, 2, 4]")}, {0}), bowl_at(2)).rounds, (Rounds{{{1}, {2}, {4}}}));
}

TEST(CoordinateDescent, SaysWhenItRanOutOfExtensions) {
  const History history = run_search(descent({listed("x", "[1, 2]", 2)}, {0}), bowl_at(1000));
  EXPECT_EQ(history.best, Values{8});
  EXPECT_EQ(history.edges, Keys{"x"});
}

TEST(CoordinateDescent, MovesOnlyForMoreThanTheThreshold) {
  const auto slope = [](const Values& x) { return 1 / x[0]; };  // doubling 1, 2, 4 gains 0.5, 0.25, 0.125
  const Axis axis = Axis::around("x", ConfigNode::scalar("1"), 2, 10);
  EXPECT_EQ(run_search(descent({axis}, {0}, 0.5), slope).best, Values{1});
  EXPECT_EQ(run_search(descent({axis}, {0}, 0.2), slope).rounds, (Rounds{{{1}, {0.5}, {2}}, {{4}}, {{8}}}));
  EXPECT_EQ(run_search(descent({axis}, {0}, 0.2), slope).best, Values{4});
}

TEST(CoordinateDescent, ReturnsToAKeyAfterAnotherHasMoved) {
  // The best x is y, and y gains more from being 3 than it loses by leaving x behind.
  const auto loss = [](const Values& v) { return std::abs(v[0] - v[1]) + 2 * std::abs(v[1] - 3); };
  const History history = run_search(descent({listed("x", "[1, 2, 3]", 0), listed("y", "[1, 2, 3]", 0)}, {0, 0}), loss);
  EXPECT_EQ(history.rounds, (Rounds{{{1, 1}, {2, 1}, {3, 1}}, {{1, 2}, {1, 3}}, {{2, 3}, {3, 3}}, {{3, 2}}}));
  EXPECT_EQ(history.best, (Values{3, 3}));
}

TEST(CoordinateDescent, LeavesADivergedStartAndHasNoBestIfAllDiverge) {
  const SearchSpace space = descent({listed("x", "[1, 2, 4]")}, {1});
  EXPECT_EQ(run_search(space, [](const Values& x) { return x[0] > 1 ? kInfinity : -x[0]; }).best, Values{1});
  const History lost = run_search(space, [](const Values&) { return kInfinity; });
  EXPECT_EQ(lost.rounds.size(), 1);
  EXPECT_EQ(lost.best, Values{});
}

TEST(CoordinateDescent, StopsAtAnInvalidValueWithoutCallingItAnEdge) {
  const History history =
      run_search(descent({listed("x", "[1, 2]")}, {0}), [](const Values& x) { return x[0] > 4 ? NAN : -x[0]; });
  EXPECT_EQ(history.rounds, (Rounds{{{1}, {2}}, {{4}}}));
  EXPECT_EQ(history.edges, Keys{});
}

}  // namespace
}  // namespace lathe
