// How far a result could move under other seeds. A sweep has two or three, and resampling so few gives intervals that
// are far too narrow. So this is a multiplier bootstrap that also draws the variance. For n seeds with residuals r:
//
//   draw = mean + sqrt(f / chi2(f)) sum_s z_s r_s / sqrt(f n),   z_s ~ N(0, 1),   f = n - 1 degrees of freedom
//
// A seed's z is the same for every arm and budget, so whatever they share under one seed is kept: the weights, the
// order of the data, a trunk. For any weighted sum of means, the draws' percentiles are Student's t interval.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "runtime/base/function_ref.h"

namespace lathe {

// An end is infinite if the data does not bound it.
struct Interval {
  double low = 0;
  double high = 0;
};

// A number that depends on the seeds, or the reason why the data does not support one.
struct Measure {
  std::optional<double> value{};
  std::string refusal{};
  std::vector<double> draws{};   // none if the noise is unknown; NaN where a draw has no value
  bool shared_hardware = false;  // it rests on such times

  // Holds 95% of the draws.
  std::optional<Interval> interval() const;
};

// `function` of the inputs' values, and of each of their draws.
Measure derive(const std::vector<const Measure*>& inputs, FunctionRef<double(const std::vector<double>&)> function);

// One arm's results at one size and budget.
struct SeedResults {
  int size = 0;
  std::map<int64_t, double> by_seed{};
};

// The same calls give the same draws. `pool` holds the results whose residuals stand for the noise, and adds up their
// f.
class Bootstrap {
 public:
  explicit Bootstrap(size_t draws = 1999, uint64_t seed = 1) : draws_(draws), random_(seed) {}

  // The mean over the seeds of `own`. Each size has multipliers of its own.
  Measure mean(const SeedResults& own, const std::vector<SeedResults>& pool);
  // One run's result, with noise that it shares with no other.
  Measure single(double value, const std::vector<SeedResults>& pool);

 private:
  // A standard normal number for each draw, the same for the same key.
  const std::vector<double>& normals(const std::array<int64_t, 3>& key);
  // sqrt(1 / chi2(degrees)) for each draw.
  const std::vector<double>& scales(int64_t degrees);

  size_t draws_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  std::map<std::array<int64_t, 3>, std::vector<double>> normals_;
  std::map<int64_t, std::vector<double>> scales_;
};

}  // namespace lathe
