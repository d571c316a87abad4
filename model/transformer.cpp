#include "model/transformer.h"

#include <algorithm>
#include <string>

#include "runtime/base/require.h"
#include "runtime/ops/block.h"
#include "runtime/ops/general.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// Rows of zeros that align every row of logits, which GPU matmuls need for speed. They get no probability.
constexpr int64_t kVocabularyMultiple = 64;

std::vector<Block> make_blocks(Weights& weights, const ModelConfig& config) {
  std::vector<Block> blocks;
  blocks.reserve(config.layers);
  for (int64_t i = 0; i < config.layers; ++i) blocks.emplace_back(weights, "blocks." + std::to_string(i), config, i);
  return blocks;
}

ParamInfo table(const std::string& name, int64_t rows, Role role, const ModelConfig& config) {
  return {.name = name, .shape = {rows, config.dim}, .role = role, .init = {.std = config.init_std}};
}

}  // namespace

Objective Transformer::objective(const Tensor& tokens, const Tensor& targets, const Tensor& document_starts) const {
  const Span span("forward");
  std::vector<RouterSummary> routing;
  const Tensor loss = norm_and_head_loss(run_blocks(embed(tokens), document_starts, &routing), targets);
  return config_.moe ? add_auxiliary_losses(loss, routing, tokens.size(1), *config_.moe) : Objective{loss, loss};
}

Tensor Transformer::embed(const Tensor& tokens, int64_t first_position) const {
  LATHE_REQUIRE(tokens.dims() == 2 && first_position + tokens.size(1) <= config_.max_seq_len,
                "the model takes tokens [B, T] up to max_seq_len = {}, not {} from position {}", config_.max_seq_len,
                describe(tokens), first_position);
  const auto look_up = [&](const Tensor& ids) {
    Tensor x = embedding(ids, embedding_);
    return positions_ ? x + slice(use(positions_), 0, first_position, first_position + ids.size(1)) : x;
  };
  return run_block(input_block_, look_up, tokens);
}

// x is the residual stream, [B, T, C].
Tensor Transformer::run_blocks(Tensor x, const Tensor& document_starts, std::vector<RouterSummary>* routing) const {
  const ForwardContext shared{.angles = angles(0, x.size(1)), .document_starts = document_starts};
  for (const Block& block : blocks_) {
    const bool wants_routing = routing != nullptr && block.experts();
    // The router's summary is among the block's results, so that it has gradients even when the block is recomputed.
    const auto body = [&block, shared, wants_routing](const Tensor& input) {
      RouterSummary summary;
      ForwardContext context = shared;
      if (wants_routing) context.routing = &summary;
      const Tensor y = block(input, context);
      return std::vector{y, summary.counts, summary.probabilities, summary.squared_logs};
    };
    const std::vector<Tensor> results = run_branching_block(block.params(), body, x, recompute_);
    x = results[0];
    if (wants_routing) routing->push_back({results[1], results[2], results[3]});
  }
  return x;
}

Tensor Transformer::norm_and_head_loss(const Tensor& x, const Tensor& targets) const {
  const auto score = [&](const Tensor& input) {
    return head_loss(final_norm_(input), head_, targets, config_.vocab_size);
  };
  return run_block(output_block_, score, x);
}

// Training needs only the four functions above.

Tensor Transformer::loss(const Tensor& tokens, const Tensor& targets) const {
  return norm_and_head_loss(run_blocks(embed(tokens)), targets);
}

void Transformer::rebalance(const StepSummary& step) const {
  for (int64_t i = 0; i < config_.moe_layers(); ++i) {
    blocks_[config_.dense_layers() + i].experts()->rebalance(step.load.at(i));
  }
}

Tensor Transformer::logits(const Tensor& tokens, const Tensor& document_starts) const {
  return project_to_vocabulary(run_blocks(embed(tokens), document_starts));
}

Tensor Transformer::next_token_logits(const Tensor& tokens) const {
  KvCache cache;
  return next_token_logits(tokens, cache);
}

Tensor Transformer::next_token_logits(const Tensor& tokens, KvCache& cache) const {
  const PausedTape paused;
  Tensor x = embed(tokens, cache.length());
  ForwardContext context{.angles = angles(cache.length(), tokens.size(1))};
  cache.layers.resize(blocks_.size());
  for (size_t i = 0; i < blocks_.size(); ++i) {
    context.cache = &cache.layers[i];
    x = run_block(blocks_[i].params(), [&](const Tensor& input) { return blocks_[i](input, context); }, x);
  }
  return contiguous(project_to_vocabulary(x.transposed(0, 1).at(x.size(1) - 1)));
}

// Generation asks for one more position each time, so the table at least doubles when it grows.
Tensor Transformer::angles(int64_t first_position, int64_t count) const {
  if (config_.positions != Positions::rotary) return {};
  const int64_t end = first_position + count;
  if (!angles_ || angles_.size(0) < end) {
    const int64_t positions = std::clamp(2 * first_position, end, config_.max_seq_len);
    angles_ = rope_table(device(), positions, rope_frequencies(config_));
  }
  return angles_.sliced(0, first_position, end);
}

Tensor Transformer::project_to_vocabulary(const Tensor& x) const {
  const auto project = [this](const Tensor& input) { return linear(final_norm_(input), head_); };
  return cast(slice(run_block(output_block_, project, x), -1, 0, config_.vocab_size), DType::f32);
}

Transformer::Transformer(const ModelConfig& config, Weights& weights)
    : config_(config),
      input_block_(weights.add_block("input")),
      embedding_((config.tie_embeddings ? weights.resident_block() : input_block_)
                     .add(table("embedding.weight", config.vocab_size, Role::embedding, config), kVocabularyMultiple)),
      positions_(config.positions == Positions::learned
                     ? input_block_.add(table("positions.weight", config.max_seq_len, Role::embedding, config))
                     : Param()),
      blocks_(make_blocks(weights, config)),
      output_block_(weights.add_block("output")),
      final_norm_(output_block_, "final_norm", config.dim, config),
      head_(config.tie_embeddings
                ? embedding_
                : output_block_.add(table("head.weight", config.vocab_size, Role::head, config), kVocabularyMultiple)) {
}

}  // namespace lathe
