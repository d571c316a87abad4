// A config.json's MLPs, and the experts that may take their place.
#include <algorithm>

#include "model/hugging_face/translation.h"

namespace lathe {
namespace {

using enum HfFamily;
using Flags = HfTranslation::Flags;

// The key that says which layers have experts, and those layers.
std::pair<std::string, Flags> read_expert_layers(HfTranslation& t) {
  if (t.family == llama4) {
    const Flags regular = t.every_layer_in(value_of(t.keys, "interleave_moe_layer_step", int64_t{1}, kHfSize));
    return {"moe_layers", t.keys.has("moe_layers") ? t.listed_layers("moe_layers") : regular};
  }
  if (t.family == qwen3_moe) {
    Flags flags = t.every_layer_in(value_of(t.keys, "decoder_sparse_step", int64_t{1}, kHfSize));
    const Flags dense = t.listed_layers("mlp_only_layers");
    for (int64_t i = 0; i < t.layers; ++i) flags[i] = flags[i] && !dense[i];
    return {"mlp_only_layers", flags};
  }
  Flags flags(t.layers, has_experts(t.family));
  if (routes_like_deepseek(t.family)) {
    const int64_t dense = t.size_or_zero("first_k_dense_replace", t.family == deepseek_v3 ? 3 : 1);
    std::fill_n(flags.begin(), std::min(dense, t.layers), false);
  }
  return {"first_k_dense_replace", flags};
}

void read_deepseek_router(HfTranslation& t) {
  const auto pick = [&](auto deepseek, auto glm) { return t.family == deepseek_v3 ? deepseek : glm; };
  // transformers ignores these three, but the models' own code does not.
  require_one_of(t.keys, "scoring_func", {"sigmoid"});
  require_one_of(t.keys, "topk_method", {"noaux_tc"});
  require_one_of(t.keys, "moe_layer_freq", {"1"});
  t.set("moe.scores", "sigmoid", "model_type");
  t.copy("moe.experts", t.either("n_routed_experts", "num_local_experts"), int64_t{pick(256, 128)}, kHfSize);
  t.copy("moe.top_k", "num_experts_per_tok", int64_t{8}, kHfSize);
  t.copy("hidden", "moe_intermediate_size", int64_t{pick(2048, 1408)}, kHfSize);
  t.set("moe.shared_experts", t.size_or_zero("n_shared_experts", 1), "n_shared_experts");
  t.set("moe.renormalize", t.flag("norm_topk_prob", true), "norm_topk_prob");
  t.copy("moe.routed_scale", "routed_scaling_factor", pick(2.5, 1.0), kPositive);
  t.copy("moe.groups", "n_group", int64_t{pick(8, 1)}, kHfSize);
  t.copy("moe.top_groups", "topk_group", int64_t{pick(4, 1)}, kHfSize);
  t.set("moe.routing_bias", true, "model_type");
  t.set("moe.bias_rate", 0, "model_type");
}

void read_router(HfTranslation& t) {
  if (routes_like_deepseek(t.family)) return read_deepseek_router(t);
  const MoeConfig preset = preset_of(t.family).moe.value();  // it has the same defaults
  t.copy("moe.experts", t.either("num_experts", "num_local_experts"), preset.experts, kHfSize);
  t.copy("moe.top_k", "num_experts_per_tok", preset.top_k, kHfSize);
  t.copy("moe.aux_loss", "router_aux_loss_coef", 0.001, kNonNegative);
  if (t.family == llama4) t.copy("hidden", "intermediate_size", int64_t{8192}, kHfSize);
  if (t.family != qwen3_moe) return;
  t.copy("moe.renormalize", "norm_topk_prob", false);
  t.copy("hidden", "moe_intermediate_size", int64_t{768}, kHfSize);
}

}  // namespace

void translate_mlp(HfTranslation& t) {
  const char* width_key = t.family == llama4 ? "intermediate_size_mlp" : "intermediate_size";
  const int64_t dense_hidden = t.copy("hidden", width_key, t.traits.defaults.hidden, kHfSize);
  const auto [source, flags] = read_expert_layers(t);
  const int64_t with_experts = std::ranges::count(flags, true);
  if (with_experts == 0) {
    // A preset's experts cannot be turned off, so the switches start from a dense one.
    if (has_experts(t.family)) t.set("arch", t.family == qwen3_moe ? "qwen3" : "llama", source);
    return;
  }
  read_router(t);
  if (with_experts == t.layers) return;
  t.set("moe.dense_hidden", dense_hidden, width_key);
  if (std::is_sorted(flags.begin(), flags.end())) return t.set("moe.dense_layers", t.layers - with_experts, source);
  t.set_pattern("moe.layers", flags, source);
}

}  // namespace lathe
