#include "model/transformer.h"

#include <string>

#include "runtime/ops/block.h"
#include "runtime/ops/general.h"
#include "runtime/ops/tokens.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"

namespace lathe {

Objective Transformer::objective(const Tensor& tokens, const Tensor& targets) const {
  const Span span("forward");
  const ForwardContext context = context_for(tokens);
  Reports reports;
  Tensor x = run_blocks(tokens, context, &reports);
  const HeadLosses losses = score(x, targets, config_.z_loss);
  Objective objective{.total = losses.total, .cross_entropy = losses.cross_entropy, .head_z = losses.z};

  for (const MultiTokenLayer& layer : multi_token_) {
    x = run(layer.block(), layer.join(x, targets, embedding_), context, &reports);
    add_multi_token_loss(objective, layer.predict(x, targets, head_), config_.mtp_layers());
  }
  if (config_.moe) add_router_losses(objective, reports.routing, tokens.size(1), *config_.moe);
  if (reports_max_logits_) objective.max_logits = concat(reports.max_logits);
  return objective;
}

// Returns the residual stream, [B, T, C].
Tensor Transformer::run_blocks(const Tensor& tokens, const ForwardContext& context, Reports* reports) const {
  Tensor x = embedding_(tokens);
  for (const Block& block : blocks_) x = run(block, x, context, reports);
  return x;
}

Tensor Transformer::run(const Block& block, const Tensor& x, ForwardContext context, Reports* reports) const {
  const bool wants_routing = reports != nullptr && block.experts();
  if (reports != nullptr && reports_max_logits_) {
    context.max_logits = reports->max_logits.emplace_back(Tensor::empty(device(), {config_.heads}));
  }
  // The router's summary is among the block's results, so that it has gradients even when the block is recomputed.
  const auto body = [&block, context, wants_routing](const Tensor& input) {
    RouterSummary summary;
    ForwardContext own = context;
    if (wants_routing) own.routing = &summary;
    const Tensor y = block(input, own);
    return std::vector{y, summary.counts, summary.probabilities, summary.squared_logs};
  };
  const std::vector<Tensor> results = run_branching_block(block.params(), body, x, recompute_);
  if (wants_routing) reports->routing.push_back({results[1], results[2], results[3]});
  return results[0];
}

// Replaces x by its final norm, and returns the head's losses.
HeadLosses Transformer::score(Tensor& x, const Tensor& targets, float z_loss) const {
  HeadLosses losses;
  const auto body = [&](const Tensor& input) {
    Tensor normed = head_.final_norm(input);
    losses = head_.losses(normed, targets, z_loss);
    return normed;
  };
  x = run_block(head_.params(), body, x);
  return losses;
}

ForwardContext Transformer::context_for(const Tensor& tokens) const {
  ForwardContext context = positions_.context(config_, device(), 0, tokens.size(-1));
  if (end_of_text_) context.document_starts = document_starts(tokens, *end_of_text_);
  return context;
}

// Training needs only the functions above.

Tensor Transformer::loss(const Tensor& tokens, const Tensor& targets) const {
  Tensor x = run_blocks(tokens, context_for(tokens));
  return score(x, targets).total;
}

Tensor Transformer::token_losses(const Tensor& tokens, const Tensor& targets) const {
  const PausedTape paused;
  Tensor x = run_blocks(tokens, context_for(tokens));
  return score(x, targets).by_token;
}

void Transformer::rebalance(const StepSummary& step) const {
  size_t routed = 0;
  const auto move_bias = [&](const Block& block) {
    if (const auto& experts = block.experts()) experts->rebalance(step.load.at(routed++));
  };
  for (const Block& block : blocks_) move_bias(block);
  for (const MultiTokenLayer& layer : multi_token_) move_bias(layer.block());
}

Tensor Transformer::logits(const Tensor& tokens) const {
  return project_to_vocabulary(run_blocks(tokens, context_for(tokens)));
}

Tensor Transformer::next_token_logits(const Tensor& tokens) const {
  KvCache cache;
  return next_token_logits(tokens, cache);
}

Tensor Transformer::next_token_logits(const Tensor& tokens, KvCache& cache) const {
  const PausedTape paused;
  Tensor x = embedding_(tokens, cache.length());
  ForwardContext context = positions_.context(config_, device(), cache.length(), tokens.size(1));
  cache.layers.resize(blocks_.size());
  for (size_t i = 0; i < blocks_.size(); ++i) {
    context.cache = &cache.layers[i];
    x = run_block(blocks_[i].params(), [&](const Tensor& input) { return blocks_[i](input, context); }, x);
  }
  return contiguous(project_to_vocabulary(x.transposed(0, 1).at(x.size(1) - 1)));
}

Tensor Transformer::project_to_vocabulary(const Tensor& x) const {
  return run_block(head_.params(), [this](const Tensor& input) { return head_.logits(head_.final_norm(input)); }, x);
}

namespace {

std::vector<Block> make_blocks(Weights& weights, const ModelConfig& config) {
  std::vector<Block> blocks;
  blocks.reserve(config.layers);
  for (int64_t i = 0; i < config.layers; ++i) blocks.emplace_back(weights, "blocks." + std::to_string(i), config, i);
  return blocks;
}

}  // namespace

Transformer::Transformer(const ModelConfig& config, Weights& weights)
    : config_(config),
      embedding_(weights, config),
      blocks_(make_blocks(weights, config)),
      head_(weights, config, embedding_) {
  for (int64_t depth = 1; depth <= config.mtp_layers(); ++depth) multi_token_.emplace_back(weights, config, depth);
}

}  // namespace lathe
