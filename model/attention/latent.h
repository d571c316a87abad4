#pragma once

#include <string>

#include "model/layers.h"

namespace lathe {

// The projections of latent attention (DeepSeek-V2, arXiv:2405.04434). With R = rope_dim:
//
//   q = query N(query_down x), or query x       c = N(kv_down x)       r = key_rope x   [R], for all heads
//   k[h] = [r; key[h] c]                        v[h] = value[h] c
class LatentProjection {
 public:
  LatentProjection(const ParamBlock& block, const std::string& name, const ModelConfig& config);

  // x [B, T, C] to a packed projection.
  Tensor operator()(const Tensor& x) const;
  static Cost cost(const ModelConfig& config);

 private:
  HeadLayout layout_;
  LatentConfig ranks_;
  int64_t rope_dim_;
  Linear down_;  // query_down, kv_down and key_rope
  Norm query_norm_;
  Norm kv_norm_;
  Linear query_;
  Linear keys_and_values_;
};

}  // namespace lathe
