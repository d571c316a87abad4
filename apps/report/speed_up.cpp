#include "apps/report/speed_up.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "apps/report/statistics.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

constexpr double kLeastExponent = 0.01;
constexpr double kMostExponent = 4;
// How far the curve is trusted outside the budgets that it was fitted to, as a factor in tokens.
constexpr double kMostExtrapolation = 2;
// How far from 1 the baseline's speed-up over its own curve may be.
constexpr double kMostMisfit = 1.1;

// Given b, the law is linear in a and c. A loss cannot be negative, so a negative c becomes 0 and a is fitted again.
ScalingLaw fit_with_exponent(const std::vector<BudgetLoss>& points, double b) {
  const std::vector<double> powers =
      mapped(points, [&](BudgetLoss point) { return std::pow(point.tokens / points.front().tokens, -b); });
  const std::vector<double> losses = mapped(points, &BudgetLoss::loss);
  const double mean_power = mean_of(powers);
  double covariance = 0;
  double variance = 0;
  for (size_t i = 0; i < points.size(); ++i) {
    covariance += (powers[i] - mean_power) * losses[i];
    variance += (powers[i] - mean_power) * (powers[i] - mean_power);
  }
  double a = covariance / variance;
  const double c = std::max(0.0, mean_of(losses) - a * mean_power);
  if (c == 0) {
    a = std::inner_product(powers.begin(), powers.end(), losses.begin(), 0.0) /
        std::inner_product(powers.begin(), powers.end(), powers.begin(), 0.0);
  }
  return {a, b, c, points.front().tokens, points.back().tokens};
}

double squared_error(const std::vector<BudgetLoss>& points, double b) {
  const ScalingLaw law = fit_with_exponent(points, b);
  double sum = 0;
  for (const BudgetLoss& point : points) sum += std::pow(law.loss_at(point.tokens) - point.loss, 2);
  return sum;
}

// Searches a grid, and then finer grids around the best point.
double best_exponent(const std::vector<BudgetLoss>& points) {
  constexpr int kIntervals = 100;
  double low = kLeastExponent;
  double high = kMostExponent;
  double best = low;
  for (int round = 0; round < 4; ++round) {
    const double step = (high - low) / kIntervals;
    for (int i = 0; i <= kIntervals; ++i) {
      if (squared_error(points, low + i * step) < squared_error(points, best)) best = low + i * step;
    }
    low = std::max(kLeastExponent, best - step);
    high = std::min(kMostExponent, best + step);
  }
  return best;
}

}  // namespace

double ScalingLaw::loss_at(double tokens) const { return a * std::pow(tokens / least_tokens, -b) + c; }

double ScalingLaw::tokens_for(double loss) const { return least_tokens * std::pow((loss - c) / a, -1 / b); }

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

  const ScalingLaw law = fit_with_exponent(points, best_exponent(points));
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

Estimate<double> token_speed_up(const ScalingLaw& baseline, const BudgetLoss& other) {
  if (other.loss <= baseline.c) return {.refusal = "the baseline's curve never gets as low"};
  const double tokens = baseline.tokens_for(other.loss);
  if (tokens > kMostExtrapolation * baseline.most_tokens) {
    return {.refusal = "the baseline would need more than twice its largest budget, too far to extrapolate"};
  }
  if (tokens < baseline.least_tokens / kMostExtrapolation) {
    return {.refusal = "the baseline would need less than half its smallest budget, too far to extrapolate"};
  }
  return {tokens / other.tokens};
}

}  // namespace lathe
