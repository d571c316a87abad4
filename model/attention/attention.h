#pragma once

#include <string>

#include "model/forward_context.h"
#include "model/layers.h"

namespace lathe {

// Causal self-attention with H query heads, which share Hkv key and value heads.
class Attention {
 public:
  Attention(const ParamBlock& block, const std::string& name, const ModelConfig& config);

  Tensor operator()(const Tensor& x, const ForwardContext& context) const;
  static Cost cost(const ModelConfig& config);

 private:
  HeadLayout layout_;
  Linear qkv_;
  Linear out_;
  Norm query_norm_;  // these two have no weights unless qk_norm is set
  Norm key_norm_;
};

}  // namespace lathe
