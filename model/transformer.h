#pragma once

#include <optional>
#include <vector>

#include "model/attention/rope.h"
#include "model/block.h"
#include "model/config.h"
#include "model/ends.h"
#include "model/multi_token.h"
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

  // The mean cross-entropy of predicting `targets`, as an fp32 scalar. As in head_losses(), fp32 draws may replace
  // them.
  Tensor loss(const Tensor& tokens, const Tensor& targets) const;
  // fp32 [B, T]: each position's cross-entropy, or 0 where its target is negative. Not differentiable.
  Tensor token_losses(const Tensor& tokens, const Tensor& targets) const;
  // The loss plus the auxiliary losses: what to train on.
  Objective objective(const Tensor& tokens, const Tensor& targets) const;
  // Call after each optimizer step, on every rank: moves the routing biases, if the model has any.
  void rebalance(const StepSummary& step) const;

  // fp32 [B, T, V].
  Tensor logits(const Tensor& tokens) const;
  // fp32 [B, V]: the last position only. Not differentiable.
  Tensor next_token_logits(const Tensor& tokens) const;
  // The same for tokens that follow those in the cache, to which they are added.
  Tensor next_token_logits(const Tensor& tokens, KvCache& cache) const;

  // Keeps only each block's input, and runs the block again in the backward pass. The results are the same.
  void set_recompute(bool recompute) { recompute_ = recompute; }
  // A document starts at each such token, and tokens attend only within their own. Generation has no such mask.
  void set_document_mask(std::optional<int32_t> end_of_text) { end_of_text_ = end_of_text; }
  // Makes objective() report each head's largest attention logit.
  void set_reports_max_logits(bool reports) { reports_max_logits_ = reports; }

  // For plan_shards: the registry's block that follows each cut of model/cuts.h.
  std::vector<int> first_blocks(const std::vector<int64_t>& cuts) const;

  const ModelConfig& config() const { return config_; }
  Device& device() const { return head_.params().weights().store().device(); }

 private:
  friend class TransformerStages;

  // What one block hands to the next.
  struct Carry {
    Tensor stream{};           // [B, T, C]
    bool is_training = false;  // only then is the rest filled in
    RouterSums routing{};
    bool is_measured = false;      // asks for the last two
    std::vector<Tensor> counts{};  // these three have an entry for each block so far that has any
    std::vector<Tensor> max_logits{};
    std::vector<Tensor> stream_squares{};

    Objective with_reports(Objective objective) const;
  };

  ForwardContext context_for(const Tensor& tokens) const;
  void run(const Block& block, Carry& carry, ForwardContext context) const;
  Objective finish(Carry& carry, const Tensor& targets, const ForwardContext& context) const;
  Tensor run_blocks(const Tensor& tokens) const;
  int64_t routed_layers_before(int64_t layer) const;
  HeadLosses score(Tensor& x, const Tensor& targets, float z_loss = 0) const;
  Tensor project_to_vocabulary(const Tensor& x) const;

  ModelConfig config_;
  Embedding embedding_;
  std::vector<Block> blocks_;
  Head head_;
  std::vector<MultiTokenLayer> multi_token_;
  bool recompute_ = false;
  std::optional<int32_t> end_of_text_;
  bool reports_max_logits_ = false;
  mutable PositionTables positions_;
};

}  // namespace lathe
