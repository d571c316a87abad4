#include "model/config.h"

#include <fmt/core.h>

#include "runtime/base/integer.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

enum class Arch : uint8_t { gpt2, llama, qwen3, mixtral, qwen3_moe };

// Far above any real model, and low enough that no product of sizes overflows.
constexpr Range kWidth = between(1, 1 << 20);
constexpr Range kHeads = between(1, 1 << 12);
constexpr Range kHidden = between(1, 1 << 22);
constexpr Range kExperts = between(1, 1 << 12);
constexpr Range kRows = between(1, 1 << 24);

ModelConfig preset(Arch arch) {
  if (arch == Arch::qwen3) return {.qk_norm = true, .norm_eps = 1e-6f, .rope_theta = 1e6};
  if (arch == Arch::llama) return {};
  if (arch == Arch::mixtral) return {.rope_theta = 1e6, .moe = MoeConfig{.experts = 8, .top_k = 2}};
  if (arch == Arch::qwen3_moe) {
    ModelConfig config = preset(Arch::qwen3);
    config.moe = {.experts = 128, .top_k = 8};
    return config;
  }
  return {.norm = NormKind::layer,
          .positions = Positions::learned,
          .activation = Activation::gelu,
          .bias = true,
          .tie_embeddings = true,
          .scale_residual_init = true};
}

// A gated MLP has three matrices to GELU's two, so it gets 2/3 of the width for the same size.
int64_t default_dense_hidden(const ModelConfig& config) {
  return config.activation == Activation::gelu ? 4 * config.dim : round_up(ceil_div(8 * config.dim, 3), 64);
}

// The experts that a token meets share that width, so an MoE model costs about what the dense model does.
int64_t default_hidden(const ModelConfig& config) {
  const int64_t dense = default_dense_hidden(config);
  return config.moe ? round_up(ceil_div(dense, config.moe->top_k + config.moe->shared_experts), 16) : dense;
}

// An optional mapping, which resolves to null where it is off.
Section* optional_child(Section& keys, const std::string& key, bool is_in_preset) {
  if (is_in_preset || keys.has(key)) return &keys.child(key);
  keys.resolve(key, {});
  return nullptr;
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
  if (config.dense_layers > 0 || keys.has("dense_hidden")) {
    config.dense_hidden = default_dense_hidden(model);
    keys.read("dense_hidden", config.dense_hidden, kHidden);
  } else {
    keys.resolve("dense_hidden", {});
  }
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
  if (config.dense_layers == 0 && keys.has("dense_hidden")) {
    keys.reject("dense_hidden",
                "has no effect without dense layers; remove it, or set " + keys.path_of("dense_layers"));
  }
  if (config.bias_rate > 0 && !config.routing_bias) {
    keys.reject("bias_rate", "has no bias to move; remove it, or remove " + keys.path_of("routing_bias"));
  }
  return config;
}

RopeScaling read_rope_scaling(Section& keys) {
  RopeScaling scaling;
  keys.read("factor", scaling.factor, {1, kInfinity, true, false});
  keys.read("low_freq_factor", scaling.low_freq_factor, kPositive);
  keys.read("high_freq_factor", scaling.high_freq_factor, kPositive);
  keys.read("original_seq_len", scaling.original_seq_len, kRows);
  keys.finish();
  if (scaling.high_freq_factor <= scaling.low_freq_factor) {
    keys.reject("high_freq_factor", fmt::format("= {} must be above {} = {}", scaling.high_freq_factor,
                                                keys.path_of("low_freq_factor"), scaling.low_freq_factor));
  }
  return scaling;
}

void read_positions(Section& keys, ModelConfig& config) {
  keys.read_enum("positions", config.positions, {"learned", "rotary"});
  if (config.positions == Positions::rotary) {
    keys.read("rope_theta", config.rope_theta, {1, kInfinity, true, false});
    if (Section* scaling = optional_child(keys, "rope_scaling", false))
      config.rope_scaling = read_rope_scaling(*scaling);
    return;
  }
  for (const char* key : {"rope_theta", "rope_scaling"}) {
    if (keys.has(key)) keys.reject(key, "has no effect on learned positions; remove it, or set positions: rotary");
  }
}

void check_shapes(const Section& keys, const ModelConfig& config, const ModelDefaults& defaults) {
  if (!keys.has("head_dim") && config.dim % config.heads != 0) {
    keys.reject("heads",
                fmt::format("= {} does not divide {} = {}; use {}, or set {}", config.heads, keys.path_of("dim"),
                            config.dim, list_divisors(config.dim), keys.path_of("head_dim")));
  }
  if (config.heads % config.kv_heads != 0) {
    keys.reject("kv_heads", fmt::format("= {} does not divide {} = {}; use {}", config.kv_heads, keys.path_of("heads"),
                                        config.heads, list_divisors(config.heads)));
  }
  if (config.positions == Positions::rotary && config.head_dim % 2 != 0) {
    keys.reject("head_dim",
                fmt::format("= {} is odd, but rotary positions turn pairs of elements; make it even", config.head_dim));
  }
  if (config.moe && config.moe->experts * config.hidden > int64_t{1} << 26) {
    keys.reject("hidden",
                fmt::format("= {} is too wide for {} experts; lower either", config.hidden, config.moe->experts));
  }
  if (config.max_seq_len < defaults.seq_len) {
    keys.reject("max_seq_len", fmt::format("= {} is less than train.seq_len = {}; give {}={}", config.max_seq_len,
                                           defaults.seq_len, keys.path_of("max_seq_len"), defaults.seq_len));
  }
}

// Each size is within its own range, but bytes of state are counted in 64 bits, and a plan lists every matrix.
void check_total_size(const Section& keys, const ModelConfig& config) {
  constexpr int64_t kMaxExperts = 1 << 18;
  const int64_t experts = config.moe ? config.moe->experts : 0;
  if (config.moe_layers() * experts > kMaxExperts) {
    keys.reject("layers", fmt::format("= {} makes more than {} experts in all; lower it, or their number",
                                      config.layers, kMaxExperts));
  }
  const int64_t shared = config.moe ? config.moe->shared_experts : 0;
  const int64_t hidden =
      config.dense_layers() * config.dense_hidden() + config.moe_layers() * (experts + shared) * config.hidden;
  const int64_t rows = 3 * hidden + 2 * config.layers * (config.heads + config.kv_heads) * config.head_dim;
  if (rows > (int64_t{1} << 48) / config.dim) keys.reject("", "has more than 2^48 weights; make it smaller");
}

}  // namespace

ModelConfig read_model_config(Section& keys, const ModelDefaults& defaults) {
  Arch arch = Arch::llama;
  keys.read_enum("arch", arch, {"gpt2", "llama", "qwen3", "mixtral", "qwen3_moe"});
  ModelConfig config = preset(arch);

  std::optional<int64_t> vocab_size = defaults.vocab_size;
  keys.read("vocab_size", vocab_size, kRows);
  keys.read("layers", config.layers, between(1, 1 << 12));
  keys.read("dim", config.dim, kWidth);
  keys.read("heads", config.heads, kHeads);
  config.kv_heads = config.heads;
  keys.read("kv_heads", config.kv_heads, kHeads);
  config.head_dim = config.dim / config.heads;
  keys.read("head_dim", config.head_dim, kWidth);
  keys.read_enum("activation", config.activation, {"gelu", "swiglu"});
  if (Section* moe = optional_child(keys, "moe", config.moe.has_value())) config.moe = read_moe(*moe, config);
  config.hidden = default_hidden(config);
  keys.read("hidden", config.hidden, kHidden);
  config.max_seq_len = defaults.seq_len;
  keys.read("max_seq_len", config.max_seq_len, kRows);

  keys.read_enum("norm", config.norm, {"layer", "rms"});
  keys.read("norm_eps", config.norm_eps, kPositive);
  read_positions(keys, config);
  keys.read("bias", config.bias);
  keys.read("qk_norm", config.qk_norm);
  keys.read("tie_embeddings", config.tie_embeddings);
  keys.read("init_std", config.init_std, kPositive);
  keys.read("scale_residual_init", config.scale_residual_init);
  keys.finish();

  if (!vocab_size) keys.reject("vocab_size", "is not implied by the data; set it");
  config.vocab_size = *vocab_size;
  check_shapes(keys, config, defaults);
  check_total_size(keys, config);
  return config;
}

}  // namespace lathe
