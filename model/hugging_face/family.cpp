// Which family a model fits. Every switch that changes the logits must have a line here.
#include "model/hugging_face/family.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "model/hugging_face/traits.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

using enum HfFamily;

bool is_close(double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(b); }

std::string text_of(const LayerPattern& pattern) {
  std::string text;
  for (const size_t flag : pattern.flags) text += fmt::format("{}{}", text.empty() ? "[" : ", ", flag);
  return text + "]";
}

template <class Enum>
const char* text_of(Enum value, const std::array<const char*, 3>& names) {
  return names.at(static_cast<size_t>(value));
}

// The settings of a model that `family` has no key for.
class Obstacles {
 public:
  Obstacles(const ModelConfig& config, HfFamily family) : c_(config), family_(family), preset_(preset_of(family)) {
    check_block();
    check_biases();
    check_ends();
    check_heads();
    check_qk_norm();
    check_positions();
    check_masks();
    if (config.moe) check_experts(*config.moe);
  }

  const std::vector<std::string>& settings() const { return settings_; }
  // The norm of queries and keys is all that tells some families apart, so it counts for more than another setting.
  size_t distance() const { return 2 * settings_.size() + (differs_in_qk_norm_ ? 1 : 0); }

 private:
  template <class Value>
  void need(bool holds, const char* key, const Value& value) {
    if (holds) return;
    const std::string setting = fmt::format("model.{} = {}", key, value);
    if (std::ranges::count(settings_, setting) == 0) settings_.push_back(setting);
  }

  template <class Predicate>
  bool in_every_layer(Predicate holds) const {
    for (int64_t layer = 0; layer < c_.layers; ++layer) {
      if (!holds(layer)) return false;
    }
    return true;
  }

  bool is_yarn() const { return c_.rope_scaling && c_.rope_scaling->kind == RopeScaling::Kind::yarn; }

  void check_block() {
    need(c_.norm == preset_.norm, "norm", c_.norm == NormKind::layer ? "layer" : "rms");
    need(c_.norm_place == preset_.norm_place, "norm_place", text_of(c_.norm_place, {"pre", "post", "both"}));
    need(c_.norm_offset == preset_.norm_offset, "norm_offset", c_.norm_offset);
    need(!c_.parallel_residual || family_ == gpt_neox, "parallel_residual", true);
    need(is_gated(c_.activation) == is_gated(preset_.activation), "activation", name_in_config(c_.activation));
  }

  void check_biases() {
    using enum HfTraits::Bias;
    const auto check = [&](HfTraits::Bias theirs, const char* key, std::optional<bool> given) {
      const bool has = given.value_or(c_.bias);
      need(theirs != (has ? never : always), given ? key : "bias", has);
    };
    const auto [qkv, out, mlp] = traits_of(family_).biases;
    check(qkv, "qkv_bias", c_.qkv_bias);
    check(out, "out_bias", c_.out_bias);
    if (c_.moe_layers() < c_.layers) check(mlp, "mlp_bias", c_.mlp_bias);  // experts have none
    if (out == attention_key && c_.has_qkv_bias() != c_.has_out_bias()) {
      const bool blames_out = c_.out_bias.has_value();
      need(false, blames_out ? "out_bias" : "qkv_bias", blames_out ? c_.has_out_bias() : c_.has_qkv_bias());
    }
    need(c_.bias || c_.norm != NormKind::layer || preset_.norm != NormKind::layer, "bias", false);  // the norms' own
  }

  void check_ends() {
    const double scale = family_ == gemma3 ? std::sqrt(static_cast<double>(c_.base_dim.value_or(c_.dim))) : 1;
    need(is_close(c_.embedding_scale, scale), "embedding_scale", c_.embedding_scale);
    need(!c_.embedding_norm, "embedding_norm", true);
    need(!c_.head_bias, "head_bias", true);
    if (c_.logit_cap.limit > 0) {
      need(family_ == gemma3, "logit_cap", c_.logit_cap.limit);
      need(c_.logit_cap.kind == LogitCap::Kind::tanh, "logit_cap_kind", "sqrt");
    }
    need(!c_.mtp || routes_like_deepseek(family_), "mtp.layers", c_.mtp_layers());
  }

  void check_heads() {
    if (family_ == gpt2 || family_ == gpt_neox) {
      need(c_.kv_heads == c_.heads, "kv_heads", c_.kv_heads);
      need(c_.heads * c_.head_dim == c_.dim, "head_dim", c_.head_dim);
    }
    if (family_ == llama || family_ == gemma3) need(c_.dim % c_.heads == 0, "heads", c_.heads);  // even with head_dim
    if (c_.latent) need(family_ == deepseek_v3, "latent.kv_rank", c_.latent->kv_rank);
    need(c_.latent || family_ != deepseek_v3, "latent", "null");
    const int64_t value_dim = c_.head_layout().value_dim;
    need(value_dim == c_.head_dim || family_ == deepseek_v3, "value_dim", value_dim);
    if (c_.attention_scale) need(has_key_for_scale(*c_.attention_scale), "attention_scale", *c_.attention_scale);
  }

  // Gemma's key is a whole number, 1 / scale^2. DeepSeek's is part of YaRN, and does nothing at a factor of 1.
  bool has_key_for_scale(double scale) const {
    const double size = 1 / (scale * scale);
    if (family_ == gemma3) return is_close(std::round(size), size);
    if (family_ == deepseek_v3 && is_yarn() && c_.rope_scaling->factor > 1) return true;
    return is_close(size, static_cast<double>(c_.head_dim)) || (family_ == gpt2 && scale == 1);
  }

  void check_qk_norm() {
    differs_in_qk_norm_ = c_.qk_norm != preset_.qk_norm && family_ != llama4 && family_ != glm4_moe;
    need(!differs_in_qk_norm_, "qk_norm", c_.qk_norm);
    if (differs_in_qk_norm_ || !c_.qk_norm) return;
    need(c_.qk_norm_kind == preset_.qk_norm_kind, "qk_norm_kind", text_of(c_.qk_norm_kind, {"head", "whole", "plain"}));
    need(in_every_layer([&](int64_t i) { return c_.has_qk_norm(i) == (family_ != llama4 || c_.has_rope(i)); }),
         "qk_norm_layers", text_of(c_.qk_norm_layers));
    // Llama 4 normalizes after it rotates, which would undo a magnitude.
    if (family_ == llama4 && c_.rope_scaling) {
      need(c_.rope_scaling->magnitude == 1, "rope_scaling.magnitude", c_.rope_scaling->magnitude);
    }
  }

  void check_positions() {
    need(c_.positions == preset_.positions, "positions", c_.positions == Positions::learned ? "learned" : "rotary");
    const bool always_rotates = in_every_layer([&](int64_t i) { return c_.has_rope(i); });
    if (c_.query_growth && !always_rotates) {
      need(family_ == llama4 || c_.query_growth->scale == 0, "query_growth.scale", c_.query_growth->scale);
    }
    if (c_.positions == Positions::learned) return;
    need(always_rotates || family_ == smollm3 || family_ == llama4, "rope_layers", text_of(c_.rope_layers));
    need(c_.rotary_dim() == c_.head_dim || may_rotate_part_of_head(family_) || c_.latent, "rope_dim", c_.rotary_dim());
    if (c_.local_rope_theta) need(family_ == gemma3, "local_rope_theta", *c_.local_rope_theta);
    // Gemma's local layers are never scaled.
    need(family_ != gemma3 || c_.local_rope_theta || !c_.rope_scaling || c_.window == 0, "local_rope_theta", "null");
  }

  void check_masks() {
    need(c_.chunk == 0 || family_ == llama4, "chunk", c_.chunk);
    if (c_.window == 0) return;
    const HfTraits::Windows windows = traits_of(family_).windows;
    need(windows != HfTraits::Windows::none, "window", c_.window);
    need(windows != HfTraits::Windows::all_layers || in_every_layer([&](int64_t i) { return c_.local_layers.has(i); }),
         "local_layers", text_of(c_.local_layers));
  }

  void check_experts(const MoeConfig& moe) {
    const bool is_softmax = moe.scores == RouterScores::softmax;
    need(is_softmax == (family_ == mixtral || family_ == qwen3_moe), "moe.scores", is_softmax ? "softmax" : "sigmoid");
    need(moe.weigh_inputs == (family_ == llama4), "moe.weigh_inputs", moe.weigh_inputs);
    need(family_ != (moe.renormalize ? llama4 : mixtral), "moe.renormalize", moe.renormalize);
    need(family_ != mixtral || moe.dense_layers == 0, "moe.dense_layers", moe.dense_layers);
    if (family_ != qwen3_moe && family_ != llama4) {
      const int64_t first = family_ == mixtral ? moe.dense_layers : c_.layers - c_.moe_layers();
      need(in_every_layer([&](int64_t i) { return c_.has_experts(i) == (i >= first); }), "moe.layers",
           text_of(moe.layers));
    }
    if (routes_like_deepseek(family_)) return need(moe.experts > 1, "moe.experts", 1);  // it scores a group by two

    need(moe.routed_scale == 1, "moe.routed_scale", moe.routed_scale);
    need(moe.shared_experts == (family_ == llama4 ? 1 : 0), "moe.shared_experts", moe.shared_experts);
    need(moe.top_groups == moe.groups, "moe.top_groups", moe.top_groups);
    need(moe.bias_rate == 0, "moe.bias_rate", moe.bias_rate);
    need(moe.bias_rate > 0 || !moe.routing_bias, "moe.routing_bias", true);
  }

  const ModelConfig& c_;
  HfFamily family_;
  ModelConfig preset_;
  std::vector<std::string> settings_;
  bool differs_in_qk_norm_ = false;
};

// In the other families with experts, all layers may be dense.
bool is_candidate(HfFamily family, const ModelConfig& config) {
  return config.moe ? has_experts(family) : family != mixtral && family != qwen3_moe;
}

}  // namespace

HfFamily hf_family_of(const ModelConfig& config) {
  std::optional<Obstacles> fewest;
  HfFamily nearest = llama;
  for (size_t i = 0; i < hf_family_names().size(); ++i) {
    const auto family = static_cast<HfFamily>(i);
    if (!is_candidate(family, config)) continue;
    Obstacles obstacles(config, family);
    if (obstacles.settings().empty()) return family;
    if (fewest && obstacles.distance() >= fewest->distance()) continue;
    nearest = family;
    fewest.emplace(std::move(obstacles));
  }
  reject("the nearest Hugging Face architecture, {}, cannot express {}", name_of(nearest),
         join_words(fewest.value().settings(), "or"));
}

}  // namespace lathe
