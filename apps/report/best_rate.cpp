#include "apps/report/best_rate.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "apps/report/vectors.h"

namespace lathe {
namespace {

constexpr const char* kRate = "optimizer.lr";
constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// A draw whose rate is further than this factor from those tried is unbounded.
constexpr double kMostExtrapolation = 2;

// x is log lr, ascending, with three values or more. Infinite if the loss falls on past an end without bending.
double lowest_point(const std::vector<double>& x, const std::vector<double>& loss) {
  const auto i = std::clamp<size_t>(std::ranges::min_element(loss) - loss.begin(), 1, x.size() - 2);
  const double left = (loss[i] - loss[i - 1]) / (x[i] - x[i - 1]);  // the slopes, halfway between the points
  const double right = (loss[i + 1] - loss[i]) / (x[i + 1] - x[i]);
  if (right <= left) return std::copysign(kUnbounded, loss[i - 1] - loss[i + 1]);
  return std::lerp((x[i - 1] + x[i]) / 2, (x[i] + x[i + 1]) / 2, left / (left - right));
}

bool differs_only_in_rate(const Run& run, const Run& winner) {
  return std::ranges::all_of(
      winner.searched, [&](const std::string& key) { return key == kRate || run.setting(key) == winner.setting(key); });
}

}  // namespace

Measure best_rate(const Entry& entry, FunctionRef<Measure(double loss)> with_noise) {
  constexpr const char* kAtEdge = "its best lr is at the edge of those that finished";
  const Run& winner = entry.winner();
  if (std::ranges::count(winner.searched, kRate) == 0) return {};
  std::map<double, double> tried;
  for (const Run* run : entry.trials) {
    const double rate = run->number(kRate).value_or(0);
    if (rate > 0 && run->loss && differs_only_in_rate(*run, winner)) tried[rate] = *run->loss;
  }
  const double chosen = winner.number(kRate).value_or(0);
  if (tried.size() < 3 || chosen <= tried.begin()->first || chosen >= tried.rbegin()->first)
    return {.refusal = kAtEdge};

  const std::vector<double> x = mapped(tried, [](const auto& trial) { return std::log(trial.first); });
  std::vector<Measure> losses;
  losses.reserve(tried.size());
  for (const auto& [rate, loss] : tried) losses.push_back(with_noise(loss));
  Measure best = derive(addresses(losses), [&](const std::vector<double>& loss) {
    const double lowest = lowest_point(x, loss);
    const double beyond = lowest - std::clamp(lowest, x.front(), x.back());
    return std::abs(beyond) <= std::log(kMostExtrapolation) ? std::exp(lowest) : std::copysign(kUnbounded, beyond);
  });
  if (!(best.value > tried.begin()->first && best.value < tried.rbegin()->first)) return {.refusal = kAtEdge};
  return best;
}

}  // namespace lathe
