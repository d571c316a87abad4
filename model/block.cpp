#include "model/block.h"

namespace lathe {

// Pre-norm: each branch reads a normalized copy of the residual stream, and adds to the stream.
Tensor Block::operator()(const Tensor& input, const ForwardContext& context) const {
  ResidualStream x(input);                       // [B, T, C]
  x += attention_(attention_norm_(x), context);  // tokens exchange information
  x += feed_forward(mlp_norm_(x), context);      // each token alone: an MLP or an MoE layer
  return x.value();
}

PendingBranch Block::feed_forward(const Tensor& normed, const ForwardContext& context) const {
  if (mlp_) return [this, normed](const Tensor& x) { return (*mlp_)(normed, x); };
  return [this, normed, &context](const Tensor& x) { return x + (*experts_)(normed, context.routing); };
}

Cost Block::cost(const ModelConfig& config, int64_t layer) {
  const bool is_dense = layer < config.dense_layers();
  return 2 * Norm::cost(config.dim) + Attention::cost(config) +
         (is_dense ? Mlp::cost(config, config.dense_hidden()) : MixtureOfExperts::cost(config)) +
         config.dim * Cost{.gradients = 3};  // of the stream, and of a branch's two ends
}

Block::Block(Weights& weights, const std::string& name, const ModelConfig& config, int64_t layer)
    : params_(weights.add_block(name)),
      attention_norm_(params_, name + ".attention_norm", config.dim, config),
      attention_(params_, name + ".attention", config),
      mlp_norm_(params_, name + ".mlp_norm", config.dim, config) {
  if (layer < config.dense_layers()) {
    mlp_.emplace(params_, name + ".mlp", config, config.dense_hidden(), config.bias);
  } else {
    experts_.emplace(params_, name + ".moe", config);
  }
}

}  // namespace lathe
