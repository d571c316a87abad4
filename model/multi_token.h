// Multi-token prediction (DeepSeek-V3, arXiv:2412.19437, section 2.2). From h0, the output of the model's final norm,
// depth k = 1, 2, ... computes
//
//   hk[i] = N(Block(P [N(embedding(token i + k)); N(h(k-1)[i])]))
//
// and predicts token i + k + 1 through the model's own head. It only adds to the training objective.
#pragma once

#include <string>

#include "model/block.h"
#include "model/ends.h"

namespace lathe {

class MultiTokenLayer {
 public:
  MultiTokenLayer(Weights& weights, const ModelConfig& config, int64_t depth);

  // The block's input, from h(k-1). `targets` are the model's: position i has token i + 1.
  Tensor join(const Tensor& previous, const Tensor& targets, const Embedding& model_embedding) const;
  const Block& block() const { return block_; }
  // Replaces the block's output x by hk, and returns its losses. The last k positions have no target.
  HeadLosses predict(Tensor& x, const Tensor& targets, const Head& head) const;

  // Without the head.
  static Cost cost(const ModelConfig& config);

 private:
  int64_t depth_;
  std::string name_;
  float weight_;
  ParamBlock input_;
  Norm embedding_norm_;
  Norm hidden_norm_;
  Linear projection_;
  Block block_;
  ParamBlock output_;
  Norm final_norm_;
};

}  // namespace lathe
