// An `arch` is only a set of switches. Each is written here by how it differs from llama.
#include <algorithm>
#include <cmath>
#include <utility>

#include "model/config/parts.h"

namespace lathe {
namespace {

LayerPattern all_but_every(size_t period) {
  LayerPattern pattern{std::vector<size_t>(period, 1)};
  pattern.flags.back() = 0;
  return pattern;
}

// An even share of a head.
int64_t share_of_head(const ModelConfig& config, int64_t parts) {
  return std::max<int64_t>(2, config.head_dim / parts / 2 * 2);
}

void gpt2(ModelConfig& c) {
  c.norm = NormKind::layer;
  c.positions = Positions::learned;
  c.activation = Activation::gelu;
  c.bias = c.tie_embeddings = c.scale_residual_init = true;
}

void llama(ModelConfig& /*c*/) {}

void qwen3(ModelConfig& c) {
  c.qk_norm = true;
  c.norm_eps = 1e-6f;
  c.rope_theta = 1e6;
}

void mixtral(ModelConfig& c) {
  c.rope_theta = 1e6;
  c.moe = {.experts = 8, .top_k = 2};
}

void qwen3_moe(ModelConfig& c) {
  qwen3(c);
  c.moe = {.experts = 128, .top_k = 8};
}

void qwen2(ModelConfig& c) {
  c.qkv_bias = true;
  c.norm_eps = 1e-6f;
}

void mistral(ModelConfig& c) {
  c.window = 4096;
  c.norm_eps = 1e-6f;
}

void olmo2(ModelConfig& c) {
  c.norm_place = NormPlace::post;
  c.qk_norm = true;
  c.qk_norm_kind = QkNormKind::whole;
}

void gemma3(ModelConfig& c) {
  c.norm_place = NormPlace::both;
  c.norm_offset = c.qk_norm = c.tie_embeddings = true;
  c.norm_eps = 1e-6f;
  c.activation = Activation::geglu;
  c.embedding_scale = std::sqrt(static_cast<float>(c.base_dim.value_or(c.dim)));  // it must not grow with the model
  c.window = 4096;
  c.local_layers = all_but_every(6);
  c.rope_theta = 1e6;
  c.local_rope_theta = 1e4;
}

void smollm3(ModelConfig& c) {
  c.rope_layers = all_but_every(4);
  c.tie_embeddings = true;
  c.rope_theta = 2e6;
  c.norm_eps = 1e-6f;
}

void gpt_neox(ModelConfig& c) {
  c.norm = NormKind::layer;
  c.bias = c.parallel_residual = true;
  c.activation = Activation::gelu_exact;
  c.rope_dim = share_of_head(c, 4);
}

// The fixed model of modded-nanogpt's optimizer track.
void nanogpt(ModelConfig& c) {
  c.norm_eps = 0x1p-23f;
  c.bias = c.head_bias = c.embedding_norm = c.qk_norm = c.zero_init = true;
  c.qk_norm_kind = QkNormKind::plain;
  c.activation = Activation::relu2;
  c.attention_scale = 0.12;
  c.logit_cap = {15, LogitCap::Kind::sqrt};
  c.init = InitKind::fan_in;
  c.rope_dim = share_of_head(c, 2);
  c.rope_theta = std::pow(1024, 32.0 / 31);
}

void deepseek_v3(ModelConfig& c) {
  c.latent.emplace();
  c.norm_eps = 1e-6f;
  c.moe = {.experts = 256,
           .top_k = 8,
           .scores = RouterScores::sigmoid,
           .routed_scale = 2.5f,
           .shared_experts = 1,
           .bias_rate = 1e-3f};
}

void llama4(ModelConfig& c) {
  c.rope_theta = 5e5;
  c.chunk = 8192;
  c.qk_norm = true;
  c.qk_norm_kind = QkNormKind::plain;
  c.rope_layers = c.local_layers = c.qk_norm_layers = all_but_every(4);
  c.query_growth.emplace();
  c.moe = {.experts = 16,
           .top_k = 1,
           .scores = RouterScores::sigmoid,
           .renormalize = false,
           .shared_experts = 1,
           .weigh_inputs = true};
}

constexpr std::pair<const char*, void (*)(ModelConfig&)> kPresets[] = {{"gpt2", gpt2},
                                                                       {"llama", llama},
                                                                       {"qwen3", qwen3},
                                                                       {"mixtral", mixtral},
                                                                       {"qwen3_moe", qwen3_moe},
                                                                       {"qwen2", qwen2},
                                                                       {"mistral", mistral},
                                                                       {"olmo2", olmo2},
                                                                       {"gemma3", gemma3},
                                                                       {"smollm3", smollm3},
                                                                       {"gpt_neox", gpt_neox},
                                                                       {"nanogpt", nanogpt},
                                                                       {"deepseek_v3", deepseek_v3},
                                                                       {"llama4", llama4}};

}  // namespace

ModelConfig read_preset(Section& keys) {
  constexpr Range kHeads = between(1, 1 << 12);
  std::vector<std::string> names;
  for (const auto& [name, apply] : kPresets) names.emplace_back(name);
  size_t arch = 1;  // llama
  keys.read_choice("arch", arch, names);

  ModelConfig config;
  keys.read("layers", config.layers, between(1, 1 << 12));
  keys.read("dim", config.dim, kWidth);
  keys.read("heads", config.heads, kHeads);
  config.kv_heads = config.heads;
  keys.read("kv_heads", config.kv_heads, kHeads);
  config.head_dim = config.dim / config.heads;
  keys.read("head_dim", config.head_dim, kWidth);
  keys.read("base_dim", config.base_dim, kWidth);
  keys.read("base_layers", config.base_layers, between(1, 1 << 12));
  kPresets[arch].second(config);
  return config;
}

}  // namespace lathe
