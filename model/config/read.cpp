#include <fmt/core.h>

#include <algorithm>

#include "model/config/parts.h"

namespace lathe {
namespace {

// It resolves to null unless it is given or preset, so that it goes on following `bias`.
void read_bias(Section& keys, const std::string& key, std::optional<bool>& bias) {
  if (bias || keys.has(key)) return keys.read(key, bias.emplace(bias.value_or(false)));
  keys.resolve(key, {});
}

void read_block(Section& keys, ModelConfig& config) {
  keys.read_enum("norm", config.norm, {"layer", "rms"});
  keys.read("norm_eps", config.norm_eps, kPositive);
  keys.read_enum("norm_place", config.norm_place, {"pre", "post", "both"});
  keys.read("norm_offset", config.norm_offset);
  keys.read("parallel_residual", config.parallel_residual);
  keys.read("bias", config.bias);
  read_bias(keys, "qkv_bias", config.qkv_bias);
  read_bias(keys, "out_bias", config.out_bias);
  read_bias(keys, "mlp_bias", config.mlp_bias);
}

void read_ends(Section& keys, ModelConfig& config) {
  keys.read("tie_embeddings", config.tie_embeddings);
  keys.read("embedding_scale", config.embedding_scale, kPositive);
  keys.read("embedding_norm", config.embedding_norm);
  keys.read("head_bias", config.head_bias);
  keys.read("logit_cap", config.logit_cap.limit, kNonNegative);
  if (applies(keys, "logit_cap_kind", config.logit_cap.limit > 0,
              "without a cap; remove it, or set " + keys.path_of("logit_cap"))) {
    keys.read_enum("logit_cap_kind", config.logit_cap.kind, {"tanh", "sqrt"});
  }
  keys.read("z_loss", config.z_loss, kNonNegative);
  if (Section* mtp = optional_child(keys, "mtp", false)) {
    MtpConfig ahead;
    mtp->read("layers", ahead.layers, between(0, 64));
    mtp->read("weight", ahead.weight, kPositive);
    mtp->finish();
    if (ahead.layers > 0) config.mtp = ahead;
  }
}

void read_initialization(Section& keys, ModelConfig& config) {
  keys.read_enum("init", config.init, {"normal", "fan_in"});
  if (applies(keys, "init_std", config.init == InitKind::normal,
              "with init: fan_in; remove it, or set " + keys.path_of("init") + "=normal")) {
    keys.read("init_std", config.init_std, kPositive);
  }
  keys.read("scale_residual_init", config.scale_residual_init);
  keys.read("zero_init", config.zero_init);
  if (config.latent && config.growth().width != 1) {
    keys.reject("base_dim", "does not say how the ranks of latent attention grow; remove it");
  }
}

void check_lengths(const Section& keys, const ModelConfig& config, const ModelDefaults& defaults) {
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
  const int64_t hidden = (config.layers - config.moe_layers()) * config.dense_hidden() +
                         config.moe_layers() * (experts + shared) * config.hidden;
  const int64_t rows = 3 * hidden + 2 * config.layers * config.head_layout().width();
  const int64_t cols =
      config.latent ? std::max({config.dim, config.latent->query_rank, config.latent->kv_rank}) : config.dim;
  if (rows > (int64_t{1} << 48) / cols) keys.reject("", "has more than 2^48 weights; make it smaller");
}

}  // namespace

ModelConfig read_model_config(Section& keys, const ModelDefaults& defaults) {
  ModelConfig config = read_preset(keys);
  std::optional<int64_t> vocab_size = defaults.vocab_size;
  keys.read("vocab_size", vocab_size, kRows);
  config.max_seq_len = defaults.seq_len;
  keys.read("max_seq_len", config.max_seq_len, kRows);
  read_mlp(keys, config);
  read_attention(keys, config);
  read_block(keys, config);
  read_ends(keys, config);
  read_initialization(keys, config);
  keys.finish();

  check_heads(keys, config);
  if (!vocab_size) keys.reject("vocab_size", "is not implied by the data; set it");
  config.vocab_size = *vocab_size;
  check_lengths(keys, config, defaults);
  check_total_size(keys, config);
  return config;
}

Section* optional_child(Section& keys, const std::string& key, bool is_in_preset) {
  if (is_in_preset || keys.has(key)) return &keys.child(key);
  keys.resolve(key, {});
  return nullptr;
}

bool applies(Section& keys, const std::string& key, bool counts, const std::string& unless) {
  if (counts) return true;
  if (keys.has(key) && !keys.given(key)->is_carried) keys.reject(key, "has no effect " + unless);
  keys.resolve(key, {});
  return false;
}

void read_pattern(Section& keys, const std::string& key, LayerPattern& pattern) {
  keys.read_choices(key, pattern.flags, {"0", "1"});
  if (pattern.flags.empty()) keys.reject(key, "is empty; give a list that repeats over the layers, such as [1, 1, 0]");
}

int64_t ModelConfig::moe_layers() const {
  int64_t count = 0;
  for (int64_t layer = 0; layer < layers; ++layer) count += has_experts(layer) ? 1 : 0;
  return count;
}

Growth ModelConfig::growth() const {
  const auto ratio = [](int64_t size, std::optional<int64_t> base) {
    return static_cast<double>(size) / static_cast<double>(base.value_or(size));
  };
  return {ratio(dim, base_dim), ratio(layers, base_layers)};
}

}  // namespace lathe
