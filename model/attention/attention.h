#pragma once

#include <functional>
#include <string>

#include "model/forward_context.h"
#include "model/layers.h"

namespace lathe {

// Causal self-attention with H query heads, which share Hkv key and value heads.
class Attention {
 public:
  Attention(const ParamBlock& block, const std::string& name, const ModelConfig& config, int64_t layer);

  Tensor operator()(const Tensor& x, const ForwardContext& context) const;
  static Cost cost(const ModelConfig& config, int64_t layer);

 private:
  Tensor add_positions(Tensor qkv, const ForwardContext& context) const;

  HeadLayout layout_;
  std::function<Tensor(const Tensor&)> qkv_;  // a Linear or a LatentProjection
  Linear out_;
  bool has_qk_norm_;
  Norm query_norm_;
  Norm key_norm_;
  bool has_rope_;
  bool has_local_angles_;
  AttentionOptions options_;
};

}  // namespace lathe
