// The model's two ends: from token ids to the residual stream, and from the stream to logits.
#pragma once

#include "model/layers.h"

namespace lathe {

class Embedding {
 public:
  Embedding(Weights& weights, const ModelConfig& config);

  // int32 [B, T] to [B, T, C].
  Tensor operator()(const Tensor& tokens, int64_t first_position = 0) const;

  const Param& table() const { return table_; }

 private:
  ParamBlock params_;
  Param table_;
  Param positions_;  // these two are optional
  Norm norm_;
  float scale_;
  int64_t max_seq_len_;
};

// Its functions run in the block of its final norm, or in any block if the model has multi-token prediction.
class Head {
 public:
  Head(Weights& weights, const ModelConfig& config, const Embedding& embedding);

  const ParamBlock& params() const { return params_; }
  Tensor final_norm(const Tensor& x) const { return final_norm_(x); }

  // These take a final norm's output. See head_losses() for the rest.
  HeadLosses losses(const Tensor& normed, const Tensor& targets, float z_loss = 0, float weight = 1) const;
  Tensor logits(const Tensor& normed) const;  // fp32 [..., V]

 private:
  Tensor scaled(const Tensor& normed) const;

  ParamBlock params_;
  Norm final_norm_;
  Param weight_;
  Param bias_;  // optional
  int64_t vocab_size_;
  float scale_;
  LogitCap cap_;
};

}  // namespace lathe
