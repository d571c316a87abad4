#include "model/transformer.h"

#include <algorithm>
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
  Carry carry{.stream = embedding_(tokens), .is_training = true};
  for (const Block& block : blocks_) run(block, carry, context);
  return finish(carry, targets, context);
}

void Transformer::run(const Block& block, Carry& carry, ForwardContext context) const {
  const bool wants_routing = carry.is_training && block.experts();
  if (carry.is_measured || (carry.is_training && reports_max_logits_)) {
    context.max_logits = carry.max_logits.emplace_back(Tensor::empty(device(), {config_.heads}));
  }
  // The router's summary is among the block's results, so that it has gradients even when the block is recomputed.
  const auto body = [&block, context, wants_routing](const Tensor& input) {
    RouterSummary summary;
    ForwardContext own = context;
    if (wants_routing) own.routing = &summary;
    const Tensor y = block(input, own);
    return std::vector{y, summary.counts, summary.probabilities, summary.squared_logs};
  };
  const std::vector<Tensor> results = run_branching_block(block.params(), body, carry.stream, recompute_);
  carry.stream = results[0];
  if (carry.is_measured)
    carry.stream_squares.push_back(reduced(carry.stream, Reduction::sum_squares, 0, 2).reshaped({1}));
  if (!wants_routing) return;
  carry.routing.add({results[1], results[2], results[3]});
  carry.counts.push_back(reduced(results[1], Reduction::sum, 0));
}

// All that follows the last layer.
Objective Transformer::finish(Carry& carry, const Tensor& targets, const ForwardContext& context) const {
  const HeadLosses losses = score(carry.stream, targets, config_.z_loss);
  Objective objective{.total = losses.total, .cross_entropy = losses.cross_entropy, .head_z = losses.z};
  for (const MultiTokenLayer& layer : multi_token_) {
    carry.stream = layer.join(carry.stream, targets, embedding_);
    run(layer.block(), carry, context);
    add_multi_token_loss(objective, layer.predict(carry.stream, targets, head_), config_.mtp_layers());
  }
  if (config_.moe) {
    add_router_losses(objective, carry.routing, routed_layers_before(config_.layers + config_.mtp_layers()),
                      targets.size(1), *config_.moe);
  }
  return carry.with_reports(objective);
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

// A training step needs little but the functions above.

Objective Transformer::Carry::with_reports(Objective objective) const {
  if (!counts.empty()) objective.counts = concat(counts).reshaped({std::ssize(counts), -1});
  if (!max_logits.empty()) objective.max_logits = concat(max_logits);
  if (!stream_squares.empty()) objective.stream_squares = concat(stream_squares);
  return objective;
}

// Multi-token layers follow the last one, and are like it.
int64_t Transformer::routed_layers_before(int64_t layer) const {
  int64_t count = 0;
  for (int64_t i = 0; i < layer; ++i) count += config_.has_experts(std::min(i, config_.layers - 1)) ? 1 : 0;
  return count;
}

// Returns the residual stream.
Tensor Transformer::run_blocks(const Tensor& tokens) const {
  const ForwardContext context = context_for(tokens);
  Carry carry{.stream = embedding_(tokens)};
  for (const Block& block : blocks_) run(block, carry, context);
  return carry.stream;
}

Tensor Transformer::loss(const Tensor& tokens, const Tensor& targets) const {
  Tensor x = run_blocks(tokens);
  return score(x, targets).total;
}

Tensor Transformer::token_losses(const Tensor& tokens, const Tensor& targets) const {
  const PausedTape paused;
  Tensor x = run_blocks(tokens);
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

std::vector<int> Transformer::first_blocks(const std::vector<int64_t>& cuts) const {
  std::vector<int> blocks;
  blocks.reserve(cuts.size());
  for (const int64_t cut : cuts)
    blocks.push_back((cut == config_.layers ? head_.params() : blocks_.at(cut).params()).index());
  return blocks;
}

Tensor Transformer::logits(const Tensor& tokens) const { return project_to_vocabulary(run_blocks(tokens)); }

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
