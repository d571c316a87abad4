#include <algorithm>
#include <numbers>

#include "model/config.h"
#include "runtime/ops/layers.h"

namespace lathe {

std::vector<double> rope_frequencies(const ModelConfig& config) {
  std::vector<double> frequencies = rope_frequencies(config.head_dim, config.rope_theta);
  if (!config.rope_scaling) return frequencies;
  const auto& [factor, few_turns, many_turns, original_seq_len] = *config.rope_scaling;
  for (double& frequency : frequencies) {
    const double turns = static_cast<double>(original_seq_len) * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - few_turns) / (many_turns - few_turns), 0.0, 1.0);
    frequency *= kept + (1 - kept) / factor;
  }
  return frequencies;
}

}  // namespace lathe
