#include "model/multi_token.h"

#include "runtime/ops/block.h"
#include "runtime/ops/general.h"
#include "runtime/ops/tokens.h"

namespace lathe {

Tensor MultiTokenLayer::join(const Tensor& previous, const Tensor& targets, const Embedding& model_embedding) const {
  const auto project = [&](const Tensor& h) {
    const Tensor ahead = embedding(look_ahead(targets, depth_ - 1, 0), model_embedding.table());
    return projection_(concat({embedding_norm_(ahead), hidden_norm_(h)}));
  };
  return run_block(input_, project, previous);
}

HeadLosses MultiTokenLayer::predict(Tensor& x, const Tensor& targets, const Head& head) const {
  HeadLosses losses;
  const auto score = [&](const Tensor& input) {
    Tensor normed = final_norm_(input);
    losses = head.losses(normed, look_ahead(targets, depth_, -1), 0, weight_);
    return normed;
  };
  x = run_block(output_, score, x);
  return losses;
}

Cost MultiTokenLayer::cost(const ModelConfig& config) {
  return 3 * Norm::cost(config.dim) + Linear::cost(2 * config.dim, config.dim) + Block::cost(config, config.layers - 1);
}

MultiTokenLayer::MultiTokenLayer(Weights& weights, const ModelConfig& config, int64_t depth)
    : depth_(depth),
      name_("mtp." + std::to_string(depth - 1)),
      weight_(config.mtp.value().weight / static_cast<float>(config.mtp_layers())),
      input_(weights.add_block(name_ + ".input").grown({.width = config.growth().width})),
      embedding_norm_(input_, name_ + ".embedding_norm", config.dim, config),
      hidden_norm_(input_, name_ + ".hidden_norm", config.dim, config),
      projection_(input_, 2 * config.dim, {{name_ + ".projection", config.dim, Role::mlp}},
                  matrix_std(config, 2 * config.dim), false),
      block_(weights, name_ + ".block", config, config.layers - 1),
      output_(weights.add_block(name_ + ".output").grown({.width = config.growth().width})),
      final_norm_(output_, name_ + ".final_norm", config.dim, config) {}

}  // namespace lathe
