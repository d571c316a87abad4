#include "model/layers.h"

#include <cmath>
#include <utility>

namespace lathe {

Norm::Norm(const ParamBlock& block, const std::string& name, int64_t width, const ModelConfig& config)
    : NormParams{.kind = config.norm, .eps = config.norm_eps, .offset = config.norm_offset ? 1.0f : 0.0f} {
  weight = block.add({.name = name + ".weight", .shape = {width}, .role = Role::norm, .init = {.mean = 1 - offset}});
  if (config.bias && kind == NormKind::layer) {
    bias = block.add({.name = name + ".bias", .shape = {width}, .role = Role::bias});
  }
}

Linear::Linear(const ParamBlock& block, int64_t in, const std::vector<Output>& outputs, float init_std,
               bool with_bias) {
  std::vector<ParamInfo> weights;
  std::vector<ParamInfo> biases;
  for (const auto& [name, width, role, heads] : outputs) {
    weights.push_back(
        {.name = name + ".weight", .shape = {width, in}, .role = role, .init = {.std = init_std}, .heads = heads});
    biases.push_back({.name = name + ".bias", .shape = {width}, .role = Role::bias});
  }
  weight = block.add_fused(std::move(weights));
  if (with_bias) bias = block.add_fused(std::move(biases));
}

Mlp::Mlp(const ParamBlock& block, const std::string& name, const ModelConfig& config, int64_t hidden, bool with_bias)
    : activation_(config.activation),
      up_(block, config.dim, up_projections(name, config.activation, hidden), matrix_std(config, config.dim),
          with_bias),
      down_(block, hidden, {{name + ".down", config.dim, Role::mlp}}, residual_std(config, hidden), with_bias) {}

// The activation saves its input. The backward pass writes the gradients over what was saved.
Cost Mlp::cost(const ModelConfig& config, int64_t hidden) {
  const int64_t up = is_gated(config.activation) ? 2 * hidden : hidden;
  return Linear::cost(config.dim, up) + up * Cost{.saved = 1} + Linear::cost(hidden, config.dim);
}

std::vector<Linear::Output> up_projections(const std::string& name, Activation activation, int64_t hidden) {
  const Linear::Output up{name + ".up", hidden, Role::mlp};
  if (!is_gated(activation)) return {up};
  return {{name + ".gate", hidden, Role::mlp}, up};
}

float matrix_std(const ModelConfig& config, int64_t in) {
  if (config.init == InitKind::fan_in) return std::sqrt(0.33f / static_cast<float>(in));
  return config.init_std / static_cast<float>(std::sqrt(config.growth().width));
}

// The 2L branches add up in the stream, so GPT-2 starts each one 1 / sqrt(2L) smaller.
float residual_std(const ModelConfig& config, int64_t in) {
  if (config.zero_init) return 0;
  const auto branches = static_cast<float>(2 * config.base_layers.value_or(config.layers));
  return matrix_std(config, in) / (config.scale_residual_init ? std::sqrt(branches) : 1);
}

}  // namespace lathe
