// One transformer block: attention, and then an MLP or an MoE layer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "model/attention/attention.h"
#include "model/layers.h"
#include "model/moe.h"

namespace lathe {

class Block {
 public:
  // `layer` counts from 0. Its patterns in the configuration say which switches it has.
  Block(Weights& weights, const std::string& name, const ModelConfig& config, int64_t layer = 0);

  Tensor operator()(const Tensor& input, const ForwardContext& context) const;
  static Cost cost(const ModelConfig& config, int64_t layer);

  const ParamBlock& params() const { return params_; }
  const std::optional<MixtureOfExperts>& experts() const { return experts_; }

 private:
  PendingBranch feed_forward(const Tensor& normed, const ForwardContext& context) const;
  Tensor run_variant(const Tensor& x, const ForwardContext& context) const;

  ParamBlock params_;
  Norm attention_norm_;  // a norm that norm_place leaves out has no weight
  Attention attention_;
  Norm mlp_norm_;
  std::optional<Mlp> mlp_;  // one of these two
  std::optional<MixtureOfExperts> experts_;

  // What the variants add.
  Norm attention_out_norm_;
  Norm mlp_out_norm_;
  bool is_parallel_;
  float branch_scale_;
};

}  // namespace lathe
