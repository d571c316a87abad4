#include "apps/report/bootstrap.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "apps/report/statistics.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

std::vector<double> values_of(const SeedResults& results) {
  return mapped(results.by_seed, [](const auto& seed) { return seed.second; });
}

// The 2.5% point of sign x. A draw without a value counts as beyond it.
double tail_of(std::vector<double> draws, double sign) {
  for (double& draw : draws) draw = std::isnan(draw) ? -std::numeric_limits<double>::infinity() : sign * draw;
  const auto tail = draws.begin() + std::max<int64_t>(0, (std::ssize(draws) + 1) / 40 - 1);
  std::ranges::nth_element(draws, tail);
  return sign * *tail;
}

}  // namespace

std::optional<Interval> Measure::interval() const {
  return draws.empty() ? std::nullopt : std::optional(Interval{tail_of(draws, 1), tail_of(draws, -1)});
}

Measure derive(const std::vector<const Measure*>& inputs, FunctionRef<double(const std::vector<double>&)> function) {
  for (const Measure* input : inputs) {
    if (!input->value) return {.refusal = input->refusal};
  }
  std::vector<double> values = mapped(inputs, [](const Measure* input) { return *input->value; });
  Measure result{.value = function(values), .shared_hardware = std::ranges::any_of(inputs, &Measure::shared_hardware)};
  result.draws.resize(std::ranges::min(mapped(inputs, [](const Measure* input) { return input->draws.size(); })));
  for (size_t draw = 0; draw < result.draws.size(); ++draw) {
    for (size_t i = 0; i < inputs.size(); ++i) values[i] = inputs[i]->draws[draw];
    result.draws[draw] = function(values);
  }
  return result;
}

Measure Bootstrap::mean(const SeedResults& own, const std::vector<SeedResults>& pool) {
  const double value = mean_of(values_of(own));
  const std::optional<Noise> noise = pooled_noise(mapped(pool, values_of));
  if (!noise) return {value};
  std::vector<double> draws(draws_);
  for (const SeedResults& results : pool) {
    if (results.by_seed.size() < 2) continue;
    const double center = mean_of(values_of(results));
    for (const auto& [seed, result] : results.by_seed) {
      const std::vector<double>& z = normals({own.size, results.size, seed});
      for (size_t i = 0; i < draws_; ++i) draws[i] += z[i] * (result - center);
    }
  }
  const std::vector<double>& scale = scales(std::llround(noise->degrees_of_freedom));
  for (size_t i = 0; i < draws_; ++i) draws[i] = value + scale[i] * draws[i] / std::sqrt(own.by_seed.size());
  return {.value = value, .draws = draws};
}

Measure Bootstrap::single(double value, const std::vector<SeedResults>& pool) {
  const std::optional<Noise> noise = pooled_noise(mapped(pool, values_of));
  if (!noise) return {value};
  std::vector<double> draws = scales(std::llround(noise->degrees_of_freedom));
  for (double& draw : draws) {
    draw = value + draw * normal_(random_) * std::sqrt(noise->variance * noise->degrees_of_freedom);
  }
  return {.value = value, .draws = draws};
}

const std::vector<double>& Bootstrap::normals(const std::array<int64_t, 3>& key) {
  std::vector<double>& values = normals_[key];
  while (values.size() < draws_) values.push_back(normal_(random_));
  return values;
}

// All chi2 are sums of the same squares, so that results with nearly the same seeds get nearly the same scale.
const std::vector<double>& Bootstrap::scales(int64_t degrees) {
  std::vector<double>& values = scales_[degrees];
  if (!values.empty()) return values;
  values.resize(draws_);
  for (int64_t term = 0; term < degrees; ++term) {
    const std::vector<double>& z = normals({-1, -1, term});
    for (size_t i = 0; i < draws_; ++i) values[i] += z[i] * z[i];
  }
  for (double& value : values) value = 1 / std::sqrt(value);
  return values;
}

}  // namespace lathe
