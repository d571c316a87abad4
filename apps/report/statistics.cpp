#include "apps/report/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace lathe {
namespace {

// The 97.5% point of Student's t. Between table entries its logarithm is close to linear in 1 / degrees.
double critical_t(double degrees) {
  constexpr std::array kTable = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228};
  if (degrees >= kTable.size()) return 1.96 + 2.37 / degrees + 3.1 / (degrees * degrees);
  const double below = std::max(1.0, std::floor(degrees));
  const double share = (1 / below - 1 / degrees) * below * (below + 1);
  const auto index = static_cast<size_t>(below) - 1;
  return kTable.at(index) * std::pow(kTable.at(index + 1) / kTable.at(index), share);
}

}  // namespace

double mean_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double quantile_of(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], position - std::floor(position));
}

double largest_ordinary(const std::vector<double>& values) {
  const double least = std::ranges::min(values);
  const double fence = least + std::max(2.5 * (quantile_of(values, 0.75) - least), 0.15 * std::abs(least));
  double largest = least;
  for (const double value : values) {
    if (value <= fence) largest = std::max(largest, value);
  }
  return largest;
}

std::vector<double> smoothed(const std::vector<double>& x, const std::vector<double>& y, double reach) {
  std::vector<double> fitted = y;
  for (size_t i = 0; i < x.size(); ++i) {
    const double radius = std::min(reach, x[i] / 2);
    std::array<double, 3> moments{};    // sums of w d^k, for the weights w and the distances d
    std::array<double, 2> y_moments{};  // sums of w d^k y
    for (size_t j = 0; j < x.size(); ++j) {
      const double d = (x[j] - x[i]) / radius;
      if (!(std::abs(d) < 1)) continue;
      const double w = (1 - d * d) * (1 - d * d);
      moments = {moments[0] + w, moments[1] + w * d, moments[2] + w * d * d};
      y_moments = {y_moments[0] + w * y[j], y_moments[1] + w * d * y[j]};
    }
    const double determinant = moments[0] * moments[2] - moments[1] * moments[1];
    if (determinant > 1e-9) fitted[i] = (moments[2] * y_moments[0] - moments[1] * y_moments[1]) / determinant;
  }
  return fitted;
}

std::optional<Noise> pooled_noise(const std::vector<std::vector<double>>& groups) {
  double squares = 0;
  double degrees = 0;
  for (const std::vector<double>& group : groups) {
    if (group.size() < 2) continue;
    const double mean = mean_of(group);
    for (const double value : group) squares += (value - mean) * (value - mean);
    degrees += static_cast<double>(group.size() - 1);
  }
  return degrees > 0 ? std::optional(Noise{squares / degrees, degrees}) : std::nullopt;
}

double margin_of_difference(const std::vector<double>& first, const std::vector<double>& second,
                            const Noise& borrowed) {
  double variance = 0;  // of the difference of the means
  double weights = 0;   // Welch and Satterthwaite: degrees of freedom = variance^2 / weights
  for (const std::vector<double>* side : {&first, &second}) {
    const Noise noise = pooled_noise({*side}).value_or(borrowed);
    const double share = noise.variance / static_cast<double>(side->size());
    variance += share;
    weights += share * share / noise.degrees_of_freedom;
  }
  if (!(weights > 0 && std::isfinite(weights))) return 0;
  const bool both_borrow = first.size() == 1 && second.size() == 1;  // one estimate, not two
  const double degrees = both_borrow ? borrowed.degrees_of_freedom : variance * variance / weights;
  return critical_t(degrees) * std::sqrt(variance);
}

}  // namespace lathe
