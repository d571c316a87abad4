#include "model/hugging_face/family.h"

#include <optional>
#include <utility>

#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

// The settings that change the logits in a way that `family` has no key for.
std::vector<std::string> inexpressible_settings(const ModelConfig& config, HfFamily family) {
  std::vector<std::string> settings;
  const auto need = [&](bool holds, const char* key, const auto& value) {
    if (!holds) settings.push_back(fmt::format("model.{} = {}", key, value));
  };
  const bool is_gpt2 = family == HfFamily::gpt2;
  need(is_gpt2 == (config.norm == NormKind::layer), "norm", is_gpt2 ? "rms" : "layer");
  need(is_gpt2 == (config.positions == Positions::learned), "positions", is_gpt2 ? "rotary" : "learned");
  need(is_gpt2 == (config.activation == Activation::gelu), "activation", is_gpt2 ? "swiglu" : "gelu");
  need(config.bias == is_gpt2 || family == HfFamily::llama, "bias", config.bias);
  if (is_gpt2) {
    need(!config.qk_norm, "qk_norm", true);
    need(config.kv_heads == config.heads, "kv_heads", config.kv_heads);
    need(config.heads * config.head_dim == config.dim, "head_dim", config.head_dim);
  }
  if (family == HfFamily::llama) need(config.dim % config.heads == 0, "heads", config.heads);  // even with head_dim
  if (!config.moe) return settings;

  const MoeConfig& moe = *config.moe;
  need(moe.scores == RouterScores::softmax, "moe.scores", "sigmoid");
  need(moe.routed_scale == 1, "moe.routed_scale", moe.routed_scale);
  need(moe.shared_experts == 0, "moe.shared_experts", moe.shared_experts);
  need(moe.bias_rate == 0, "moe.bias_rate", moe.bias_rate);
  need(moe.bias_rate > 0 || !moe.routing_bias, "moe.routing_bias", true);
  if (family == HfFamily::mixtral) {
    need(moe.renormalize, "moe.renormalize", false);
    need(moe.dense_layers == 0, "moe.dense_layers", moe.dense_layers);
  }
  return settings;
}

}  // namespace

const std::vector<std::string>& hf_family_names() {
  static const std::vector<std::string> names{"gpt2", "llama", "qwen3", "mixtral", "qwen3_moe"};
  return names;
}

const std::string& name_of(HfFamily family) { return hf_family_names().at(static_cast<size_t>(family)); }

HfFamily hf_family_of(const ModelConfig& config) {
  std::optional<HfFamily> nearest;
  std::vector<std::string> obstacles;
  for (size_t i = 0; i < hf_family_names().size(); ++i) {
    const auto family = static_cast<HfFamily>(i);
    if (has_experts(family) != config.moe.has_value()) continue;
    if (family != HfFamily::gpt2 && is_qwen(family) != config.qk_norm) continue;
    std::vector<std::string> settings = inexpressible_settings(config, family);
    if (settings.empty()) return family;
    if (nearest && settings.size() >= obstacles.size()) continue;
    nearest = family;
    obstacles = std::move(settings);
  }
  reject("the nearest Hugging Face architecture, {}, cannot express {}", name_of(*nearest),
         join_words(obstacles, "or"));
}

}  // namespace lathe
