#include "model/cost.h"

#include <algorithm>

#include "model/block.h"

namespace lathe {
namespace {

Cost cost_of_model(const ModelConfig& config) {
  Cost total{.flops = Linear::cost(config.dim, config.vocab_size).flops};  // the head
  for (int64_t layer = 0; layer < config.layers; ++layer) total = total + Block::cost(config, layer);
  return total;
}

}  // namespace

Cost operator+(const Cost& a, const Cost& b) {
  return {a.flops + b.flops,           a.flops_per_key + b.flops_per_key, a.saved + b.saved,
          a.saved_fp32 + b.saved_fp32, a.gradients + b.gradients,         a.idle_parameters + b.idle_parameters};
}

Cost operator*(int64_t count, const Cost& cost) {
  const auto n = static_cast<double>(count);
  return {n * cost.flops,      n * cost.flops_per_key, n * cost.saved,
          n * cost.saved_fp32, n * cost.gradients,     n * cost.idle_parameters};
}

double training_flops_per_token(const ModelConfig& config, int64_t seq_len) {
  const Cost cost = cost_of_model(config);
  return cost.flops + cost.flops_per_key * static_cast<double>(seq_len);
}

int64_t activation_bytes(const ModelConfig& config, int64_t tokens, DType type, bool recompute) {
  const auto element = static_cast<double>(size_of(type));
  double all_blocks = 0;
  double largest_block = 0;
  double gradients = 0;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const Cost block = Block::cost(config, layer);
    const double saved = block.saved * element + block.saved_fp32 * sizeof(float);
    all_blocks += saved;
    largest_block = std::max(largest_block, saved);
    gradients = std::max(gradients, block.gradients * element);
  }
  const double block_inputs = static_cast<double>(config.layers * config.dim) * element;
  const double per_token = (recompute ? block_inputs + largest_block : all_blocks) + gradients;
  return static_cast<int64_t>(std::min(per_token * static_cast<double>(tokens), 0x1p60));
}

int64_t inactive_parameters(const ModelConfig& config) {
  return static_cast<int64_t>(cost_of_model(config).idle_parameters);
}

}  // namespace lathe
