#include "apps/report/power_law.h"

#include <algorithm>
#include <cmath>

#include "apps/report/statistics.h"
#include "apps/report/vectors.h"

namespace lathe {

double PowerLaw::at(double x) const { return scale * std::pow(x / reference, *exponent.value); }

PowerLaw fit_power_law(const std::vector<Reading>& readings, double reference) {
  std::vector<double> x;
  std::vector<const Measure*> y;
  for (const Reading& reading : readings) {
    if (!(reading.x > 0 && reading.y.value > 0.0)) continue;
    x.push_back(std::log(reading.x / reference));
    y.push_back(&reading.y);
  }
  if (x.size() < 3) return {{.refusal = "a fit needs values at 3 or more sizes"}};
  if (std::ranges::max(x) - std::ranges::min(x) < std::log(2)) {
    return {{.refusal = "the sizes span less than a factor of 2"}};
  }
  const double center = mean_of(x);
  const Measure exponent = derive(y, [&](const std::vector<double>& values) {
    double covariance = 0;
    double variance = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      covariance += (x[i] - center) * std::log(values[i]);
      variance += (x[i] - center) * (x[i] - center);
    }
    return covariance / variance;
  });
  const double mean_log = mean_of(mapped(y, [](const Measure* one) { return std::log(*one->value); }));
  return {exponent, std::exp(mean_log - *exponent.value * center), reference};
}

}  // namespace lathe
