// A model's config.json. hf_family_of has checked that the family has a key for each switch.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/hugging_face/export.h"
#include "model/hugging_face/traits.h"

namespace lathe {
namespace {

using Json = nlohmann::json;
using enum HfFamily;

// 1e-05, where widening would give 9.999999747378752e-06.
double as_written(float value) { return std::stod(fmt::format("{}", value)); }

template <class Function>
Json by_layer(const ModelConfig& config, Function value_at) {
  Json list = Json::array();
  for (int64_t layer = 0; layer < config.layers; ++layer) list.push_back(value_at(layer));
  return list;
}

Json layers_where_experts(const ModelConfig& config, bool are_present) {
  Json list = Json::array();
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    if (config.has_experts(layer) == are_present) list.push_back(layer);
  }
  return list;
}

Json layer_types(const ModelConfig& config, bool has_local, const char* local) {
  return by_layer(config,
                  [&](int64_t i) { return has_local && config.local_layers.has(i) ? local : "full_attention"; });
}

// The scale of attention over the usual one.
double relative_scale(const ModelConfig& config) {
  return config.attention_scale ? *config.attention_scale * std::sqrt(config.head_dim) : 1;
}

// transformers' GPT-2 has dropout unless told otherwise.
Json gpt2_keys(const ModelConfig& config) {
  return {{"n_layer", config.layers},
          {"n_embd", config.dim},
          {"n_head", config.heads},
          {"n_inner", config.hidden},
          {"n_positions", config.max_seq_len},
          {"scale_attn_weights", config.attention_scale != 1.0},
          {"attn_pdrop", 0.0},
          {"embd_pdrop", 0.0},
          {"resid_pdrop", 0.0}};
}

void write_heads(Json& json, const ModelConfig& config, HfFamily family) {
  json["num_attention_heads"] = config.heads;
  if (family == gpt_neox) return;
  json["num_key_value_heads"] = config.kv_heads;
  json["head_dim"] = config.latent ? config.rotary_dim() : config.head_dim;
  if (family == llama4 || family == glm4_moe) json["use_qk_norm"] = config.qk_norm;
  if (!config.latent) return;
  json["q_lora_rank"] = config.latent->query_rank > 0 ? Json(config.latent->query_rank) : Json();
  json["kv_lora_rank"] = config.latent->kv_rank;
  json["qk_rope_head_dim"] = config.rotary_dim();
  json["qk_nope_head_dim"] = config.head_dim - config.rotary_dim();
  json["v_head_dim"] = config.head_layout().value_dim;
  json["rope_interleave"] = true;
}

Json scaling_keys(const ModelConfig& config, const RopeScaling& scaling) {
  constexpr std::array kKinds = {"llama3", "linear", "yarn"};
  Json json = {{"rope_type", kKinds.at(static_cast<size_t>(scaling.kind))}, {"factor", scaling.factor}};
  if (scaling.kind == RopeScaling::Kind::linear) return json;
  json["original_max_position_embeddings"] = scaling.original_seq_len;
  if (scaling.kind == RopeScaling::Kind::llama3) {
    json["low_freq_factor"] = scaling.low_freq_factor;
    json["high_freq_factor"] = scaling.high_freq_factor;
    return json;
  }
  json["beta_fast"] = scaling.beta_fast;
  json["beta_slow"] = scaling.beta_slow;
  json["attention_factor"] = scaling.magnitude;
  if (config.latent && scaling.factor > 1) {
    // With m(a) = 1 + 0.1 a ln(factor), DeepSeek's relative scale is m(mscale_all_dim)^2, and its own code takes the
    // magnitude to be m(mscale) / m(mscale_all_dim).
    const auto solve = [&](double m) { return (m - 1) / (0.1 * std::log(scaling.factor)); };
    const double gain = std::sqrt(relative_scale(config));
    json["mscale_all_dim"] = solve(gain);
    json["mscale"] = solve(gain * scaling.magnitude);
  }
  return json;
}

void write_rope(Json& json, const ModelConfig& config, HfFamily family) {
  json[family == gpt_neox ? "rotary_emb_base" : "rope_theta"] = config.rope_theta;
  if (config.rope_scaling) json["rope_scaling"] = scaling_keys(config, *config.rope_scaling);
  if (family == smollm3 || family == llama4) {
    json["no_rope_layers"] = by_layer(config, [&](int64_t i) { return config.has_rope(i) ? 1 : 0; });
  }
  if (!may_rotate_part_of_head(family)) return;
  // transformers multiplies this by the head's size and rounds down.
  const auto rotary = static_cast<double>(config.rotary_dim());
  const auto size = static_cast<double>(config.head_dim);
  const double share = rotary / size;
  json[family == gpt_neox ? "rotary_pct" : "partial_rotary_factor"] =
      share * size < rotary ? std::nextafter(share, 1.0) : share;
}

void write_window(Json& json, const ModelConfig& config, HfFamily family) {
  const HfTraits::Windows windows = traits_of(family).windows;
  if (windows == HfTraits::Windows::none) return;
  const bool slides = config.window > 0;
  json["sliding_window"] = slides ? Json(config.window) : Json();
  if (is_qwen(family) || family == smollm3) json["use_sliding_window"] = slides;
  if (windows == HfTraits::Windows::listed_layers) {
    json["layer_types"] = layer_types(config, slides || config.local_rope_theta, "sliding_attention");
  }
}

// Here and in Llama 4, transformers needs a size for the local layers' mask. The whole context hides nothing.
void write_gemma3(Json& json, const ModelConfig& config) {
  if (config.window == 0) json["sliding_window"] = config.max_seq_len;
  json["rope_local_base_freq"] = config.local_rope_theta.value_or(config.rope_theta);
  json["query_pre_attn_scalar"] =
      std::llround(static_cast<double>(config.head_dim) / std::pow(relative_scale(config), 2));
  if (config.logit_cap.limit > 0) json["final_logit_softcapping"] = as_written(config.logit_cap.limit);
}

void write_llama4(Json& json, const ModelConfig& config) {
  json["attention_chunk_size"] = config.chunk > 0 ? config.chunk : config.max_seq_len;
  json["layer_types"] = layer_types(config, config.chunk > 0, "chunked_attention");
  const QueryGrowth growth = config.query_growth.value_or(QueryGrowth{.scale = 0});
  json["attn_temperature_tuning"] = growth.scale > 0;
  json["floor_scale"] = growth.every;
  json["attn_scale"] = growth.scale;
  json["moe_layers"] = layers_where_experts(config, true);
  json["intermediate_size_mlp"] = json["intermediate_size"];
  json["intermediate_size"] = config.hidden;
}

void write_router(Json& json, const ModelConfig& config, const MoeConfig& moe, HfFamily family) {
  json["num_experts_per_tok"] = moe.top_k;
  if (routes_like_deepseek(family)) {
    json["n_routed_experts"] = moe.experts;
    json["n_shared_experts"] = moe.shared_experts;
    json["routed_scaling_factor"] = as_written(moe.routed_scale);
    json["n_group"] = moe.groups;
    json["topk_group"] = moe.top_groups;
  } else {
    json[family == qwen3_moe ? "num_experts" : "num_local_experts"] = moe.experts;
    json["router_aux_loss_coef"] = as_written(moe.aux_loss);
  }
  if (family == mixtral || family == llama4) return;
  json["moe_intermediate_size"] = config.hidden;
  json["norm_topk_prob"] = moe.renormalize;
  if (family == qwen3_moe) json["mlp_only_layers"] = layers_where_experts(config, false);
}

Json llama_like_keys(const ModelConfig& config, HfFamily family) {
  const int64_t dense_layers = config.layers - config.moe_layers();
  Json json = {{"num_hidden_layers", config.layers},
               {"hidden_size", config.dim},
               {"intermediate_size", dense_layers > 0 ? config.dense_hidden() : config.hidden},
               {"max_position_embeddings", config.max_seq_len}};
  const HfTraits::Biases biases = traits_of(family).biases;
  if (biases.qkv == HfTraits::Bias::attention_key) json["attention_bias"] = config.has_qkv_bias();
  if (biases.mlp == HfTraits::Bias::mlp_key) json["mlp_bias"] = config.has_mlp_bias();
  write_heads(json, config, family);
  write_rope(json, config, family);
  write_window(json, config, family);
  if (config.moe) write_router(json, config, *config.moe, family);

  if (family == gpt_neox) json["use_parallel_residual"] = config.parallel_residual;
  if (family == gemma3) write_gemma3(json, config);
  if (family == llama4) write_llama4(json, config);
  if (routes_like_deepseek(family)) {
    json["first_k_dense_replace"] = dense_layers + (config.moe ? 0 : config.mtp_layers());
    json["num_nextn_predict_layers"] = config.mtp_layers();
  }
  return json;
}

}  // namespace

std::string hf_config_json(const ModelConfig& config, DType type, std::optional<int32_t> end_of_text,
                           std::optional<int32_t> stop_token) {
  const HfFamily family = hf_family_of(config);
  Json json = family == gpt2 ? gpt2_keys(config) : llama_like_keys(config, family);
  json["architectures"] = Json::array({traits_of(family).class_name});
  json["model_type"] = model_type_of(family);
  json["vocab_size"] = config.vocab_size;
  json["tie_word_embeddings"] = config.tie_embeddings;
  json[norm_eps_key_of(family)] = as_written(config.norm_eps);
  json[activation_key_of(family)] =
      std::ranges::find(hf_activations(), config.activation, &HfActivation::activation)->name;
  json["torch_dtype"] = type == DType::f32 ? "float32" : "bfloat16";
  // Null rather than absent, since the defaults are ids of other vocabularies.
  json["bos_token_id"] = end_of_text && *end_of_text < config.vocab_size ? Json(*end_of_text) : Json();
  json["pad_token_id"] = nullptr;
  json["eos_token_id"] = json["bos_token_id"];
  if (end_of_text && stop_token && stop_token != end_of_text && std::max(stop_token, end_of_text) < config.vocab_size) {
    json["eos_token_id"] = Json::array({*stop_token, *end_of_text});
  }
  return json.dump(2) + "\n";
}

}  // namespace lathe
