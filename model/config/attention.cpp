// The keys of attention: heads, masks, positions and the norm of queries and keys.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "model/config/parts.h"

namespace lathe {
namespace {

constexpr Range kAtLeastOne{1, kInfinity, true, false};

void require_order(const Section& keys, const char* lower, double low, const char* upper, double high) {
  if (high < low)
    keys.reject(upper, fmt::format("= {} must not be below {} = {}; raise it", high, keys.path_of(lower), low));
}

RopeScaling read_rope_scaling(Section& keys) {
  using Kind = RopeScaling::Kind;
  RopeScaling scaling;
  keys.read_enum("kind", scaling.kind, {"llama3", "linear", "yarn"});
  keys.read("factor", scaling.factor, kAtLeastOne);
  const auto read_if = [&](bool counts, const char* key, auto& value, Range range) {
    if (applies(keys, key, counts, "on this kind of scaling; remove it, or set " + keys.path_of("kind")))
      keys.read(key, value, range);
  };
  const bool is_yarn = scaling.kind == Kind::yarn;
  if (is_yarn) scaling.magnitude = 1 + 0.1 * std::log(scaling.factor);
  read_if(scaling.kind != Kind::linear, "original_seq_len", scaling.original_seq_len, kRows);
  read_if(scaling.kind == Kind::llama3, "low_freq_factor", scaling.low_freq_factor, kPositive);
  read_if(scaling.kind == Kind::llama3, "high_freq_factor", scaling.high_freq_factor, kPositive);
  read_if(is_yarn, "beta_fast", scaling.beta_fast, kPositive);
  read_if(is_yarn, "beta_slow", scaling.beta_slow, kPositive);
  read_if(is_yarn, "magnitude", scaling.magnitude, kPositive);
  keys.finish();
  require_order(keys, "low_freq_factor", scaling.low_freq_factor, "high_freq_factor", scaling.high_freq_factor);
  require_order(keys, "beta_slow", scaling.beta_slow, "beta_fast", scaling.beta_fast);
  return scaling;
}

void read_rope(Section& keys, ModelConfig& config) {
  keys.read("rope_theta", config.rope_theta, kAtLeastOne);
  if (Section* scaling = optional_child(keys, "rope_scaling", false)) config.rope_scaling = read_rope_scaling(*scaling);
  if (config.latent && !config.rope_dim) config.rope_dim = std::max<int64_t>(2, config.head_dim / 4 * 2);
  keys.read("rope_dim", config.rope_dim, kWidth);
  read_pattern(keys, "rope_layers", config.rope_layers);
  keys.read("local_rope_theta", config.local_rope_theta, kAtLeastOne);

  if (config.rope_scaling && config.rope_scaling->kind == RopeScaling::Kind::yarn && config.rope_theta == 1) {
    keys.reject("rope_theta", "= 1 gives all pairs one frequency, so YaRN has none to tell apart; raise it");
  }
}

void read_positions(Section& keys, ModelConfig& config) {
  keys.read_enum("positions", config.positions, {"learned", "rotary"});
  if (config.positions == Positions::rotary) return read_rope(keys, config);
  for (const char* key : {"rope_theta", "rope_scaling", "rope_dim", "rope_layers", "local_rope_theta"}) {
    if (keys.has(key))
      keys.reject(key,
                  "has no effect on learned positions; remove it, or set " + keys.path_of("positions") + "=rotary");
  }
  if (config.latent)
    keys.reject("positions", "= learned does not go with latent attention, whose heads share a rotary key; use rotary");
}

void read_latent(Section& model, ModelConfig& config) {
  Section* keys = optional_child(model, "latent", config.latent.has_value());
  if (keys == nullptr) return;
  LatentConfig latent{.kv_rank = std::max<int64_t>(1, config.dim / 4)};
  keys->read("query_rank", latent.query_rank, between(0, kWidth.high));
  keys->read("kv_rank", latent.kv_rank, kWidth);
  keys->finish();
  config.latent = latent;
}

void read_query_growth(Section& model, ModelConfig& config) {
  const bool lacks_rope = config.positions != Positions::rotary || std::ranges::count(config.rope_layers.flags, 0) > 0;
  if (!applies(model, "query_growth", lacks_rope,
               "on layers with rotary positions; remove it, or put a 0 in " + model.path_of("rope_layers"))) {
    return config.query_growth.reset();
  }
  Section* keys = optional_child(model, "query_growth", config.query_growth.has_value());
  if (keys == nullptr) return;
  QueryGrowth growth;
  keys->read("every", growth.every, kRows);
  keys->read("scale", growth.scale, kNonNegative);
  keys->finish();
  config.query_growth = growth;
}

}  // namespace

void read_attention(Section& keys, ModelConfig& config) {
  keys.read("value_dim", config.value_dim, kWidth);
  keys.read("attention_scale", config.attention_scale, between(1e-9, 1e9));
  read_latent(keys, config);
  read_positions(keys, config);
  read_query_growth(keys, config);

  keys.read("window", config.window, between(0, kRows.high));
  keys.read("chunk", config.chunk, between(0, kRows.high));
  const bool has_local = config.window > 0 || config.chunk > 0 || config.local_rope_theta;
  if (applies(keys, "local_layers", has_local,
              "without a window, a chunk or local_rope_theta; remove it, or set one")) {
    read_pattern(keys, "local_layers", config.local_layers);
  }

  keys.read("qk_norm", config.qk_norm);
  const std::string without_norm = "without qk_norm; remove it, or set " + keys.path_of("qk_norm");
  if (applies(keys, "qk_norm_kind", config.qk_norm, without_norm))
    keys.read_enum("qk_norm_kind", config.qk_norm_kind, {"head", "whole", "plain"});
  if (applies(keys, "qk_norm_layers", config.qk_norm, without_norm))
    read_pattern(keys, "qk_norm_layers", config.qk_norm_layers);
}

}  // namespace lathe
