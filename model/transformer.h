#pragma once

#include <vector>

#include "model/block.h"
#include "model/config.h"
#include "model/objective.h"
#include "runtime/weights.h"

namespace lathe {

// Each layer's keys and values of the tokens so far. It starts empty.
struct KvCache {
  std::vector<AttentionCache> layers;

  int64_t length() const { return layers.empty() ? 0 : layers[0].length; }
};

// A decoder-only transformer. Tokens and targets are int32 [B, T], with every id below vocab_size.
class Transformer {
 public:
  // Declares the parameters in `weights`, which must outlive the model. Allocates nothing.
  Transformer(const ModelConfig& config, Weights& weights);

  // The mean cross-entropy of predicting `targets`, as an fp32 scalar.
  Tensor loss(const Tensor& tokens, const Tensor& targets) const;
  // The same plus the MoE layers' auxiliary losses: what to train on. With `document_starts`, as in AttentionMask,
  // tokens attend only within their own document.
  Objective objective(const Tensor& tokens, const Tensor& targets, const Tensor& document_starts = {}) const;
  // Call after each optimizer step, on every rank: moves the routing biases, if the model has any.
  void rebalance(const StepSummary& step) const;

  // fp32 [B, T, V].
  Tensor logits(const Tensor& tokens, const Tensor& document_starts = {}) const;
  // fp32 [B, V]: the last position only. Not differentiable.
  Tensor next_token_logits(const Tensor& tokens) const;
  // The same for tokens that follow those in the cache, to which they are added.
  Tensor next_token_logits(const Tensor& tokens, KvCache& cache) const;

  // Keeps only each block's input, and runs the block again in the backward pass. The results are the same.
  void set_recompute(bool recompute) { recompute_ = recompute; }

  const ModelConfig& config() const { return config_; }
  Device& device() const { return input_block_.weights().store().device(); }

 private:
  Tensor embed(const Tensor& tokens, int64_t first_position = 0) const;
  Tensor angles(int64_t first_position, int64_t count) const;
  Tensor run_blocks(Tensor x, const Tensor& document_starts = {}, std::vector<RouterSummary>* routing = nullptr) const;
  Tensor norm_and_head_loss(const Tensor& x, const Tensor& targets) const;
  Tensor project_to_vocabulary(const Tensor& x) const;

  ModelConfig config_;
  ParamBlock input_block_;
  Param embedding_;
  Param positions_;
  std::vector<Block> blocks_;
  ParamBlock output_block_;
  Norm final_norm_;
  Param head_;
  bool recompute_ = false;
  mutable Tensor angles_;  // the rope_table, for the longest sequence so far
};

}  // namespace lathe
