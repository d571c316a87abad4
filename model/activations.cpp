#include "model/activations.h"

#include <algorithm>

#include "model/block.h"
#include "runtime/workspace.h"

namespace lathe {
namespace {

Cost block_cost(const ModelConfig& config, int64_t layer, const PassShape& pass) {
  const double expert_capacity = pass.expert_capacity;
  Cost cost = Block::cost(config, layer);
  if (expert_capacity == 0 || !config.has_experts(layer)) return cost;
  // A host's buffers replace the rows' own activations. Its backward pass adds one for each of the MLP's three widths.
  const auto rows = static_cast<double>(config.moe->top_k);
  cost.saved += (expert_capacity - 1) * rows * Mlp::cost(config, config.hidden).saved;
  cost.gradients += expert_capacity * rows * static_cast<double>(2 * config.dim + config.hidden) +
                    rows * static_cast<double>(config.dim - config.hidden);
  if (!pass.has_waves) return cost;
  // Later waves are sent again, into a second set of buffers.
  cost.saved += rows * static_cast<double>(config.dim);
  cost.gradients += expert_capacity * rows * Mlp::cost(config, config.hidden).saved;
  return cost;
}

// The rounded copies of the factors of a block's widest matmul, where a GPU's codes take no more. A dense MLP is not
// fused, so its hidden layer's gradient also needs room of its own.
double fp8_copy_bytes(const ModelConfig& config, int64_t layer, const PassShape& pass) {
  if (!pass.fp8) return 0;
  const bool is_sparse = config.has_experts(layer);
  const int64_t rows = is_sparse ? config.moe->top_k : 1;
  const int64_t up = is_sparse ? config.hidden : config.dense_hidden() * (is_gated(config.activation) ? 2 : 1);
  const auto widest =
      static_cast<double>(std::max(rows * (up + config.dim), config.head_layout().width() + config.dim));
  const auto weights = static_cast<double>(up * config.dim) * static_cast<double>(is_sparse ? config.moe->experts : 1);
  const auto gradient = static_cast<double>(is_sparse ? 0 : config.dense_hidden());
  return (static_cast<double>(pass.tokens) * (widest + gradient) + weights) * sizeof(BFloat16);
}

}  // namespace

// The backward pass frees what each layer kept, so a layer works on top of the earlier ones only.
ActivationBytes activations_of(const ModelConfig& config, LayerRange layers, const PassShape& pass) {
  const auto tokens = static_cast<double>(pass.tokens);
  const double element = tokens * static_cast<double>(size_of(pass.type));
  const double stream = element * static_cast<double>(config.dim);
  ActivationBytes bytes;
  const auto add = [&](double kept, double working) {
    bytes.peak = std::max(bytes.peak, bytes.held + working);
    bytes.held += kept;
  };
  const auto add_block = [&](int64_t layer) {
    const Cost cost = block_cost(config, layer, pass);
    const double saved = cost.saved * element + cost.saved_fp32 * tokens * sizeof(float);  // its input among them
    add(pass.recompute ? stream : saved, saved + cost.gradients * element + fp8_copy_bytes(config, layer, pass));
  };
  // The head keeps its norm's input, and the gradient of the norm's output.
  const auto logits =
      static_cast<double>(logits_workspace_bytes(pass.device, pass.tokens, config.vocab_size, pass.type));
  const auto add_head = [&] { add(2 * stream, 3 * stream + logits); };

  for (int64_t layer = layers.begin; layer < std::min(layers.end, config.layers); ++layer) add_block(layer);
  if (layers.end <= config.layers) return bytes;
  add_head();
  for (int64_t i = 0; i < config.mtp_layers(); ++i) {
    add(4 * stream, 0);  // the inputs of its two norms and of its projection
    add_block(config.layers - 1);
    add_head();
  }
  return bytes;
}

}  // namespace lathe
