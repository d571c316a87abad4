#include "model/attention/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lathe {
namespace {

// The share of pair i's frequency that is kept; the rest is slowed. A pair that turns many times within the original
// context has shown the model every angle, and may stay as it is.
double kept_share(const ModelConfig& config, const RopeScaling& scaling, int64_t i, double frequency) {
  const double turns_at_frequency_1 = static_cast<double>(scaling.original_seq_len) / (2 * std::numbers::pi);
  if (scaling.kind == RopeScaling::Kind::linear) return 0;
  if (scaling.kind == RopeScaling::Kind::llama3) {  // linear in the turns, or a step if the two factors are equal
    const double turns = static_cast<double>(scaling.original_seq_len) * frequency / (2 * std::numbers::pi);
    if (turns >= scaling.high_freq_factor) return 1;
    if (turns <= scaling.low_freq_factor) return 0;
    return (turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor);
  }
  // YaRN (arXiv:2309.00071): linear in i, between the pairs that make beta_fast and beta_slow turns.
  const auto size = static_cast<double>(config.rotary_dim());
  const auto pair_with = [&](double turns) {
    return size * std::log(turns_at_frequency_1 / turns) / (2 * std::log(config.rope_theta));
  };
  const double low = std::max(std::floor(pair_with(scaling.beta_fast)), 0.0);
  const double high = std::min(std::ceil(pair_with(scaling.beta_slow)), size - 1);
  return 1 - std::clamp((static_cast<double>(i) - low) / std::max(high - low, 0.001), 0.0, 1.0);
}

Tensor query_growth_table(const QueryGrowth& growth, Device& device, int64_t positions) {
  std::vector<float> factors(positions);
  for (int64_t p = 0; p < positions; ++p) {
    const int64_t periods = (p + 1) / growth.every;
    factors[p] = static_cast<float>(1 + growth.scale * std::log1p(periods));
  }
  return Tensor::from_floats(device, {positions, 1}, factors);
}

ForwardContext make_tables(const ModelConfig& config, Device& device, int64_t positions) {
  ForwardContext tables;
  if (config.query_growth) tables.query_growth = query_growth_table(*config.query_growth, device, positions);
  if (config.positions != Positions::rotary) return tables;
  tables.angles =
      rope_table(device, positions, rope_frequencies(config), config.rope_scaling ? config.rope_scaling->magnitude : 1);
  if (config.local_rope_theta)
    tables.local_angles = rope_table(device, positions, config.rotary_dim(), *config.local_rope_theta);
  return tables;
}

}  // namespace

std::vector<double> rope_frequencies(const ModelConfig& config) {
  std::vector<double> frequencies = rope_frequencies(config.rotary_dim(), config.rope_theta);
  if (!config.rope_scaling) return frequencies;
  for (int64_t i = 0; i < std::ssize(frequencies); ++i) {
    const double kept = kept_share(config, *config.rope_scaling, i, frequencies[i]);
    frequencies[i] *= kept + (1 - kept) / config.rope_scaling->factor;
  }
  return frequencies;
}

// Generation asks for one more position each time, so the tables at least double when they grow.
ForwardContext PositionTables::context(const ModelConfig& config, Device& device, int64_t first, int64_t count) {
  const int64_t end = first + count;
  if (length_ < end) {
    length_ = std::max(end, std::min(2 * first, config.max_seq_len));
    tables_ = make_tables(config, device, length_);
  }
  const auto rows = [&](const Tensor& table) { return table ? table.sliced(0, first, end) : table; };
  const bool grows = config.query_growth && config.query_growth->scale > 0 && end >= config.query_growth->every;
  return {rows(tables_.angles), rows(tables_.local_angles), grows ? rows(tables_.query_growth) : Tensor()};
}

}  // namespace lathe
