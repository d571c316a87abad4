// A config.json's heads, rotary positions and masks.
#include <algorithm>
#include <cmath>

#include "model/hugging_face/translation.h"

namespace lathe {
namespace {

using enum HfFamily;
using Flags = HfTranslation::Flags;

constexpr const char* kOriginalLength = "original_max_position_embeddings";

bool any(const Flags& flags) { return std::ranges::count(flags, true) > 0; }

Flags flipped(Flags flags) {
  flags.flip();
  return flags;
}

// For a key whose null, or whose default of 0, stands for `derived`.
int64_t copy_or_derive(HfTranslation& t, const std::string& key, const std::string& source, int64_t fallback,
                       int64_t derived) {
  return t.copy(key, source, fallback == 0 || t.json.find(source) != nullptr ? derived : fallback, kHfSize);
}

// Returns the size of a query head, as does the next.
int64_t read_latent_heads(HfTranslation& t) {
  t.set("latent.query_rank", t.size_or_zero("q_lora_rank", 1536), "q_lora_rank");
  t.copy("latent.kv_rank", "kv_lora_rank", int64_t{512}, kHfSize);
  t.copy("value_dim", "v_head_dim", int64_t{128}, kHfSize);
  const int64_t rotary = t.copy("rope_dim", "qk_rope_head_dim", int64_t{64}, kHfSize);
  const int64_t head_dim = rotary + value_of(t.keys, "qk_nope_head_dim", int64_t{128}, kHfSize);
  t.set("head_dim", head_dim, "qk_nope_head_dim");
  for (const char* derived : {"head_dim", "qk_head_dim"}) value_of(t.keys, derived, rotary, kHfSize);
  return head_dim;
}

int64_t read_heads(HfTranslation& t) {
  const HfTraits::Defaults& defaults = t.traits.defaults;
  const int64_t heads = t.copy("heads", "num_attention_heads", defaults.heads, kHfSize);
  copy_or_derive(t, "kv_heads", "num_key_value_heads", defaults.kv_heads, heads);
  if (t.family == deepseek_v3) return read_latent_heads(t);
  return copy_or_derive(t, "head_dim", "head_dim", defaults.head_dim, t.dim / heads);
}

std::string rope_kind(Section& rope, const std::vector<std::string>& allowed) {
  return require_one_of(rope, rope.has("rope_type") ? "rope_type" : "type", allowed);
}

double copy_scaling(HfTranslation& t, Section& rope, const std::string& key, std::optional<double> fallback = {}) {
  rope.read(key, fallback, kPositive);
  if (!fallback) rope.reject(key, "is missing, and this kind of scaling needs it");
  t.set("rope_scaling." + key, *fallback, rope.path_of(key));
  return *fallback;
}

// YaRN's m(a) = 1 + 0.1 a ln(factor).
double yarn_gain(double factor, double a) { return 1 + 0.1 * a * std::log(std::max(factor, 1.0)); }

// Returns the magnitude.
double read_yarn(HfTranslation& t, Section& rope, double factor) {
  require_one_of(rope, "truncate", {"true"});
  copy_scaling(t, rope, "beta_fast", 32);
  copy_scaling(t, rope, "beta_slow", 1);
  const double rotary = value_of(rope, "mscale", 0.0, Range{});
  const double whole = value_of(rope, "mscale_all_dim", 0.0, Range{});
  const double implied =
      rotary != 0 && whole != 0 ? yarn_gain(factor, rotary) / yarn_gain(factor, whole) : yarn_gain(factor, 1);
  const double magnitude = value_of(rope, "attention_factor", implied, kPositive);
  // The default goes on following the factor, which a user may change.
  if (magnitude != yarn_gain(factor, 1)) t.set("rope_scaling.magnitude", magnitude, rope.path_of("attention_factor"));
  return magnitude;
}

void read_scaling(HfTranslation& t, Section& rope, int64_t head_dim) {
  const std::string kind = rope_kind(rope, {"default", "llama3", "linear", "yarn"});
  if (kind == "default") return;
  t.set("rope_scaling.kind", kind, rope.path_of("rope_type"));
  std::optional<double> implied_factor;
  if (kind != "linear") {
    const int64_t original = t.copy("rope_scaling.original_seq_len", kOriginalLength,
                                    value_of(rope, kOriginalLength, t.context, kHfSize), kHfSize);
    if (kind == "yarn") implied_factor = static_cast<double>(t.context) / static_cast<double>(original);
  }
  const double factor = copy_scaling(t, rope, "factor", implied_factor);
  if (kind == "llama3") {
    copy_scaling(t, rope, "low_freq_factor");
    copy_scaling(t, rope, "high_freq_factor");
  }
  if (kind == "yarn" && read_yarn(t, rope, factor) != 1 && t.family == llama4 && t.flag("use_qk_norm", true)) {
    refuse(rope, "attention_factor", "it normalizes queries and keys before it rotates them, not after");
  }
  if (t.family != deepseek_v3) return;
  const double gain = yarn_gain(factor, value_of(rope, "mscale_all_dim", 0.0, Range{}));
  if (gain != 1) t.set("attention_scale", gain * gain / std::sqrt(head_dim), rope.path_of("mscale_all_dim"));
}

void require_whole_heads(Section& keys) {
  if (value_of(keys, "partial_rotary_factor", 1.0, kPositive) == 1) return;
  refuse(keys, "partial_rotary_factor", "in this family it rotates whole heads");
}

void read_rotary_share(HfTranslation& t, Section& rope, int64_t head_dim) {
  if (!may_rotate_part_of_head(t.family)) {
    require_whole_heads(t.keys);
    return require_whole_heads(rope);
  }
  const bool is_neox = t.family == gpt_neox;
  const char* key = is_neox ? "rotary_pct" : "partial_rotary_factor";
  const double outer = value_of(t.keys, key, is_neox ? 0.25 : 0.5, kFraction);
  const double share = value_of(rope, "partial_rotary_factor", outer, kFraction);
  t.set("rope_dim", static_cast<int64_t>(static_cast<double>(head_dim) * share), key);
}

// transformers 4 writes rope_theta and rope_scaling; 5 joins them in rope_parameters, which Gemma has by layer type.
void read_rope(HfTranslation& t, int64_t head_dim) {
  Section* parameters = &t.keys.child("rope_parameters");
  if (t.family == gemma3) {
    Section& local = parameters->child("sliding_attention");
    const double older = value_of(t.keys, "rope_local_base_freq", 1e4, kPositive);
    t.set("local_rope_theta", value_of(local, "rope_theta", older, kPositive), "rope_local_base_freq");
    rope_kind(local, {"default"});
    require_whole_heads(local);
    if (parameters->has("rope_type")) refuse(t.keys, "rope_parameters", "Gemma's go by layer type");
    parameters = &parameters->child("full_attention");
  }
  Section& scaling = t.keys.child("rope_scaling");
  Section& rope = scaling.given_keys().empty() ? *parameters : scaling;
  for (const std::string& key : rope.given_keys()) {
    if (rope.given(key)->kind == ConfigNode::Kind::mapping) refuse(rope, key, "in this family all layers rotate alike");
  }
  const char* theta_key = t.family == gpt_neox ? "rotary_emb_base" : "rope_theta";
  double theta = value_of(t.keys, theta_key, t.traits.defaults.rope_theta, kPositive);
  if (t.family == gemma3) parameters->read("rope_theta", theta, kPositive);  // its rope_scaling adds to them
  t.set("rope_theta", value_of(rope, "rope_theta", theta, kPositive), theta_key);
  read_rotary_share(t, rope, head_dim);
  read_scaling(t, rope, head_dim);
}

// In no_rope_layers, 1 means that a layer does rotate.
Flags read_rope_layers(HfTranslation& t) {
  if (t.family != smollm3 && t.family != llama4) return Flags(t.layers, true);
  const int64_t period = value_of(t.keys, "no_rope_layer_interval", int64_t{4}, kHfSize);
  Flags rotates = t.by_layer("no_rope_layers", "0", "1").value_or(flipped(t.every_layer_in(period)));
  t.set_pattern("rope_layers", rotates, "no_rope_layers");
  return rotates;
}

// The layers that slide where there is no layer_types.
Flags implied_local_layers(HfTranslation& t, bool has_window, const Flags& rotates) {
  if (t.family == gemma3) {
    return flipped(t.every_layer_in(value_of(t.keys, "sliding_window_pattern", int64_t{6}, kHfSize)));
  }
  Flags local(t.layers, has_window);
  if (t.family == smollm3)
    return t.flag("use_sliding_window", false) && has_window ? flipped(rotates) : Flags(t.layers);
  if (t.traits.windows == HfTraits::Windows::listed_layers) {
    std::fill_n(local.begin(), std::min(value_of(t.keys, "max_window_layers", int64_t{28}, kHfCount), t.layers), false);
  }
  return local;
}

void read_window(HfTranslation& t, const Flags& rotates) {
  if (t.traits.windows == HfTraits::Windows::none) return;
  const bool counts = !is_qwen(t.family) || t.flag("use_sliding_window", false);
  const int64_t window =
      counts ? t.size_or_zero("sliding_window", t.family == mixtral || t.family == smollm3 ? 0 : 4096) : 0;
  Flags local = implied_local_layers(t, window > 0, rotates);
  // transformers loads a Mistral that has layer_types as a Ministral, which follows them.
  if (t.traits.windows == HfTraits::Windows::listed_layers || t.family == mistral) {
    local = t.by_layer("layer_types", "full_attention", "sliding_attention").value_or(local);
  }
  if (any(local) && window == 0) {
    t.keys.reject("layer_types", fmt::format("has sliding layers, but there is no window; set {}",
                                             counts ? "sliding_window" : "use_sliding_window"));
  }
  t.set("window", any(local) ? window : 0, "sliding_window");
  if (t.family == gemma3 || (any(local) && any(flipped(local)))) t.set_pattern("local_layers", local, "layer_types");
}

void read_gemma3(HfTranslation& t) {
  require_one_of(t.keys, "use_bidirectional_attention", {"false"});
  const char* key = "query_pre_attn_scalar";
  t.set("attention_scale", 1 / std::sqrt(value_of(t.keys, key, 256.0, kPositive)), key);
}

void read_llama4(HfTranslation& t, const Flags& rotates) {
  const Flags local = t.by_layer("layer_types", "full_attention", "chunked_attention").value_or(rotates);
  const int64_t chunk = t.size_or_zero("attention_chunk_size", 8192);
  t.set("chunk", any(local) ? chunk : 0, "attention_chunk_size");
  if (any(local) && chunk > 0) t.set_pattern("local_layers", local, "layer_types");

  const bool has_norm = t.flag("use_qk_norm", true);
  t.set("qk_norm", has_norm, "use_qk_norm");
  if (has_norm) {
    t.set("qk_norm_kind", "plain", "use_qk_norm");
    t.set_pattern("qk_norm_layers", rotates, "no_rope_layers");
  }

  if (!any(flipped(rotates))) return;
  // The first releases wrote a number here.
  const std::string tuning = value_of(t.keys, "attn_temperature_tuning", std::string("true"));
  t.copy("query_growth.every", "floor_scale", int64_t{8192}, kHfSize);
  t.copy("query_growth.scale", "attn_scale", 0.1, kNonNegative);
  if (tuning == "false" || tuning == "0") t.set("query_growth.scale", 0, "attn_temperature_tuning");
}

}  // namespace

void translate_attention(HfTranslation& t) {
  read_rope(t, read_heads(t));
  const Flags rotates = read_rope_layers(t);
  read_window(t, rotates);
  if (t.family == gemma3) read_gemma3(t);
  if (t.family == llama4) read_llama4(t, rotates);
  if (t.family == glm4_moe) t.set("qk_norm", t.flag("use_qk_norm", false), "use_qk_norm");
}

}  // namespace lathe
