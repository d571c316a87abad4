#include "apps/report/speed_up.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "apps/report/statistics.h"
#include "apps/report/text.h"

namespace lathe {
namespace {

constexpr double kLeastExponent = 0.01;
constexpr double kMostExponent = 4;
// How far the curve is trusted outside the budgets that it was fitted to, as a factor in tokens.
constexpr double kMostExtrapolation = 2;
// How far from 1 the baseline's speed-up over its own curve may be.
constexpr double kMostMisfit = 1.1;

// Given b, the law is linear in a and c. A loss cannot be negative, so a negative c becomes 0 and a is fitted again.
// `powers` is room for D^-b. Returns the squared error.
double fit_with_exponent(const std::vector<BudgetLoss>& points, std::vector<double>& powers, ScalingLaw& law) {
  for (size_t i = 0; i < points.size(); ++i) powers[i] = std::pow(points[i].tokens / law.least_tokens, -law.b);
  const double mean_power = mean_of(powers);
  double mean_loss = 0;
  double products = 0;
  double squares = 0;
  for (size_t i = 0; i < points.size(); ++i) {
    mean_loss += points[i].loss / static_cast<double>(points.size());
    products += powers[i] * points[i].loss / static_cast<double>(points.size());
    squares += powers[i] * powers[i] / static_cast<double>(points.size());
  }
  law.a = (products - mean_power * mean_loss) / (squares - mean_power * mean_power);
  law.c = std::max(0.0, mean_loss - law.a * mean_power);
  if (law.c == 0) law.a = products / squares;
  double error = 0;
  for (size_t i = 0; i < points.size(); ++i) error += std::pow(law.a * powers[i] + law.c - points[i].loss, 2);
  return error;
}

}  // namespace

double ScalingLaw::loss_at(double tokens) const { return a * std::pow(tokens / least_tokens, -b) + c; }

double ScalingLaw::tokens_for(double loss) const {
  if (!(a > 0)) return std::numeric_limits<double>::quiet_NaN();
  return loss > c ? least_tokens * std::pow((loss - c) / a, -1 / b) : std::numeric_limits<double>::infinity();
}

// Searches a grid in log b, and then tries ever smaller steps to either side of the best.
ScalingLaw closest_scaling_law(const std::vector<BudgetLoss>& points) {
  constexpr int kIntervals = 12;
  std::vector<double> powers(points.size());
  ScalingLaw best{.least_tokens = points.front().tokens, .most_tokens = points.back().tokens};
  double least_error = std::numeric_limits<double>::infinity();
  const auto improves = [&](double b) {
    ScalingLaw law = best;
    law.b = std::clamp(b, kLeastExponent, kMostExponent);
    const double error = fit_with_exponent(points, powers, law);
    if (!(error < least_error)) return false;
    least_error = error;
    best = law;
    return true;
  };
  double step = std::pow(kMostExponent / kLeastExponent, 1.0 / kIntervals);
  for (int i = 0; i <= kIntervals; ++i) improves(kLeastExponent * std::pow(step, i));
  for (int round = 0; round < 17; ++round) {
    step = std::sqrt(step);
    if (!improves(best.b * step)) improves(best.b / step);
  }
  return best;
}

Estimate<ScalingLaw> fit_scaling_law(std::vector<BudgetLoss> points) {
  if (points.size() < 3) {
    return {.refusal = fmt::format("the fit needs it tuned at 3 or more token budgets, and has {}", points.size())};
  }
  std::ranges::sort(points, {}, &BudgetLoss::tokens);
  if (points.back().tokens < 2 * points.front().tokens) return {.refusal = "its budgets span less than a factor of 2"};
  for (size_t i = 1; i < points.size(); ++i) {
    if (points[i].loss < points[i - 1].loss) continue;
    return {.refusal = fmt::format("its loss does not fall from {} to {} tokens", format_tokens(points[i - 1].tokens),
                                   format_tokens(points[i].tokens))};
  }

  const ScalingLaw law = closest_scaling_law(points);
  if (law.b < 1.01 * kLeastExponent || law.b > 0.99 * kMostExponent) {
    return {.refusal = "its losses do not level off as a power law does"};
  }
  for (const BudgetLoss& point : points) {
    if (point.loss > law.c && std::abs(std::log(law.tokens_for(point.loss) / point.tokens)) <= std::log(kMostMisfit)) {
      continue;
    }
    return {.refusal = fmt::format("the fit misses its own loss at {} tokens by more than {:.0f}% in tokens",
                                   format_tokens(point.tokens), 100 * (kMostMisfit - 1))};
  }
  return {law};
}

Estimate<double> tokens_needed(const ScalingLaw& law, double loss, const std::string& whose) {
  if (loss <= law.c) return {.refusal = whose + "'s curve never gets as low"};
  const double tokens = law.tokens_for(loss);
  if (tokens > kMostExtrapolation * law.most_tokens) {
    return {.refusal = whose + " would need more than twice its largest budget, too far to extrapolate"};
  }
  if (tokens < law.least_tokens / kMostExtrapolation) {
    return {.refusal = whose + " would need less than half its smallest budget, too far to extrapolate"};
  }
  return {tokens};
}

Estimate<double> token_speed_up(const ScalingLaw& baseline, const BudgetLoss& other) {
  Estimate<double> speed_up = tokens_needed(baseline, other.loss, "the baseline");
  if (speed_up.value) *speed_up.value /= other.tokens;
  return speed_up;
}

}  // namespace lathe
