// One transformer block: attention, and then an MLP or a mixture of experts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "model/layers.h"
#include "model/moe.h"

namespace lathe {

class Attention {
 public:
  Attention(const ParamBlock& block, const std::string& name, const ModelConfig& config);

  // `angles` is the rope_table from x's first position on, or absent with learned positions. With a cache, x
  // continues the positions in it.
  Tensor operator()(const Tensor& x, const Tensor& angles, AttentionCache* cache = nullptr) const;

 private:
  HeadLayout layout_;
  Linear qkv_;
  Linear out_;
  Norm query_norm_;  // these two have no weights unless qk_norm is set
  Norm key_norm_;
};

class Block {
 public:
  // In a mixture of experts, the `layer`'s number decides whether this is one of the dense first ones.
  Block(Weights& weights, const std::string& name, const ModelConfig& config, int64_t layer = 0);

  // A block with experts fills `routing`, if given.
  Tensor operator()(const Tensor& x, const Tensor& angles, AttentionCache* cache = nullptr,
                    RouterSummary* routing = nullptr) const;
  const ParamBlock& params() const { return params_; }
  const std::optional<MixtureOfExperts>& experts() const { return experts_; }

 private:
  ParamBlock params_;
  Norm attention_norm_;
  Attention attention_;
  Norm mlp_norm_;
  std::optional<Mlp> mlp_;  // one of these two
  std::optional<MixtureOfExperts> experts_;
};

}  // namespace lathe
