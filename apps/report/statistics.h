#pragma once

#include <optional>
#include <vector>

namespace lathe {

// These need at least one value.
double mean_of(const std::vector<double>& values);
// Interpolates between the sorted values: 0.5 is the median.
double quantile_of(std::vector<double> values, double fraction);
// The largest value that is not a far outlier, so that one bad result does not flatten a figure. A value within 15% of
// the smallest is never an outlier.
double largest_ordinary(const std::vector<double>& values);

// Local linear regression, which neither lags nor bends at the ends. Each y is refitted from the points within `reach`
// of its x, or within half of that x, since a loss curve bends most at its start.
std::vector<double> smoothed(const std::vector<double>& x, const std::vector<double>& y, double reach);

// How much a loss varies from seed to seed.
struct Noise {
  double variance = 0;
  double degrees_of_freedom = 0;
};

// Pools the variance within each group. Absent unless some group has two values.
std::optional<Noise> pooled_noise(const std::vector<std::vector<double>>& groups);

// Half the width of Welch's 95% interval for the difference of the two means. A side with one value takes `borrowed`
// for its noise.
double margin_of_difference(const std::vector<double>& first, const std::vector<double>& second, const Noise& borrowed);

}  // namespace lathe
