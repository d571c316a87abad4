// The keys of the MLP, and of the experts that may take its place.
#include <fmt/core.h>

#include <algorithm>

#include "model/config/parts.h"
#include "runtime/base/integer.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

constexpr Range kExperts = between(1, 1 << 12);

// A gated MLP has three matrices to a plain one's two, so it gets 2/3 of the width for the same size.
int64_t default_dense_hidden(const ModelConfig& config) {
  return is_gated(config.activation) ? round_up(ceil_div(8 * config.dim, 3), 64) : 4 * config.dim;
}

// The experts that a token meets share that width, so an MoE model costs about what the dense model does.
int64_t default_hidden(const ModelConfig& config) {
  const int64_t dense = default_dense_hidden(config);
  return config.moe ? round_up(ceil_div(dense, config.moe->top_k + config.moe->shared_experts), 16) : dense;
}

void check_groups(const Section& keys, const MoeConfig& config) {
  if (config.experts % config.groups != 0 || (config.groups > 1 && config.experts < 2 * config.groups)) {
    keys.reject("groups", fmt::format("= {} does not cut {} experts into equal groups of two or more; change either",
                                      config.groups, config.experts));
  }
  const int64_t least = ceil_div(config.top_k, config.experts / config.groups);
  if (config.top_groups < least || config.top_groups > config.groups) {
    keys.reject("top_groups",
                fmt::format("= {} must be from {} to {}, to hold {} experts within {} = {}", config.top_groups, least,
                            config.groups, config.top_k, keys.path_of("groups"), config.groups));
  }
}

MoeConfig read_moe(Section& keys, const ModelConfig& model) {
  MoeConfig config = model.moe.value_or(MoeConfig{});
  keys.read("experts", config.experts, kExperts);
  keys.read("top_k", config.top_k, kExperts);
  keys.read_enum("scores", config.scores, {"softmax", "sigmoid"});
  keys.read("renormalize", config.renormalize);
  keys.read("routed_scale", config.routed_scale, kPositive);
  keys.read("shared_experts", config.shared_experts, between(0, 64));
  keys.read("dense_layers", config.dense_layers, kNonNegative);
  read_pattern(keys, "layers", config.layers);
  const bool has_dense = config.dense_layers > 0 || std::ranges::count(config.layers.flags, 0) > 0;
  if (applies(keys, "dense_hidden", has_dense,
              "without dense layers; remove it, or set " + keys.path_of("dense_layers"))) {
    config.dense_hidden = default_dense_hidden(model);
    keys.read("dense_hidden", config.dense_hidden, kHidden);
  }
  keys.read("groups", config.groups, kExperts);
  config.top_groups = config.groups;
  keys.read("top_groups", config.top_groups, kExperts);
  keys.read("weigh_inputs", config.weigh_inputs);
  keys.read("bias_rate", config.bias_rate, kNonNegative);
  config.routing_bias = config.bias_rate > 0;
  keys.read("routing_bias", config.routing_bias);
  if (config.routing_bias) config.aux_loss = 0;
  keys.read("aux_loss", config.aux_loss, kNonNegative);
  keys.read_enum("aux_scope", config.aux_scope, {"sequence", "micro_batch"});
  keys.read("z_loss", config.z_loss, kNonNegative);
  keys.finish();

  if (config.top_k > config.experts) {
    keys.reject("top_k", fmt::format("= {} is more than the {} experts; lower it, or raise {}", config.top_k,
                                     config.experts, keys.path_of("experts")));
  }
  if (config.dense_layers >= model.layers) {
    keys.reject("dense_layers", fmt::format("= {} leaves none of the {} layers for experts; lower it",
                                            config.dense_layers, model.layers));
  }
  check_groups(keys, config);
  if (config.bias_rate > 0 && !config.routing_bias) {
    keys.reject("bias_rate", "has no bias to move; set it to 0, or remove " + keys.path_of("routing_bias"));
  }
  return config;
}

}  // namespace

void read_mlp(Section& keys, ModelConfig& config) {
  keys.read_enum("activation", config.activation, {"gelu", "swiglu", "gelu_exact", "geglu", "relu2"});
  if (Section* moe = optional_child(keys, "moe", config.moe.has_value())) {
    config.moe = read_moe(*moe, config);
    if (config.moe_layers() == 0)
      moe->reject("layers", fmt::format("leaves none of the {} layers for experts; set it to [1]", config.layers));
  }
  config.hidden = default_hidden(config);
  keys.read("hidden", config.hidden, kHidden);
  if (config.moe && config.moe->experts * config.hidden > int64_t{1} << 26) {
    keys.reject("hidden",
                fmt::format("= {} is too wide for {} experts; lower either", config.hidden, config.moe->experts));
  }
}

}  // namespace lathe
