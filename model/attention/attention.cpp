#include "model/attention/attention.h"

#include <utility>

#include "model/attention/latent.h"
#include "runtime/ops/general.h"

namespace lathe {

Tensor Attention::operator()(const Tensor& x, const ForwardContext& context) const {  // x: [B, T, C]
  Tensor qkv = qkv_(x);                                                               // [B, T, (H + Hkv) D + Hkv Dv]
  if (has_qk_norm_) qkv = norm_queries_and_keys(qkv, layout_, query_norm_, key_norm_);
  qkv = add_positions(std::move(qkv), context);
  AttentionOptions options = options_;
  options.mask.document_starts = context.document_starts;
  options.max_logits = context.max_logits;
  if (context.cache != nullptr) return out_(cached_attention(qkv, layout_, *context.cache, options));
  return out_(causal_attention(qkv, layout_, options));
}

Tensor Attention::add_positions(Tensor qkv, const ForwardContext& context) const {
  if (has_rope_) return rope(std::move(qkv), layout_, has_local_angles_ ? context.local_angles : context.angles);
  if (!context.query_growth) return qkv;
  const int64_t keys = layout_.key_offset();
  return concat({slice(qkv, 2, 0, keys) * context.query_growth, slice(qkv, 2, keys, layout_.width())});
}

namespace {

std::function<Tensor(const Tensor&)> make_projection(const ParamBlock& block, const std::string& name,
                                                     const ModelConfig& config) {
  if (config.latent) return LatentProjection(block, name, config);
  return Linear(block, config.dim,
                {{name + ".query", config.heads * config.head_dim, Role::query, config.heads},
                 {name + ".key", config.kv_heads * config.head_dim, Role::key, config.kv_heads},
                 {name + ".value", config.kv_heads * config.head_layout().value_dim, Role::value}},
                matrix_std(config, config.dim), config.has_qkv_bias());
}

Norm make_qk_norm(const ParamBlock& block, const std::string& name, int64_t heads, const ModelConfig& config) {
  if (config.qk_norm_kind != QkNormKind::plain) {
    return {block, name, (config.qk_norm_kind == QkNormKind::whole ? heads : 1) * config.head_dim, config};
  }
  Norm without_gain;
  without_gain.kind = config.norm;
  without_gain.eps = config.norm_eps;
  return without_gain;
}

int64_t joined_heads(const ModelConfig& config) { return config.heads * config.head_layout().value_dim; }

}  // namespace

// q k' costs 6 H D per key, and p v 6 H Dv. The kernel saves qkv, and a log-sum for each head.
Cost Attention::cost(const ModelConfig& config, int64_t layer) {
  const HeadLayout layout = config.head_layout();
  Cost cost = (config.latent ? LatentProjection::cost(config) : Linear::cost(config.dim, layout.width())) +
              Linear::cost(joined_heads(config), config.dim) +
              (layout.key_offset() + joined_heads(config)) * Cost{.flops_per_key = 6} +
              layout.width() * Cost{.saved = 1, .gradients = 1} + config.heads * Cost{.saved_fp32 = 1};
  if (config.has_qk_norm(layer)) {  // it saves the whole projection, the values too
    cost = cost + (config.heads + config.kv_heads) * Norm::cost(0) + layout.width() * Cost{.saved = 1};
  }
  return cost;
}

Attention::Attention(const ParamBlock& block, const std::string& name, const ModelConfig& config, int64_t layer)
    : layout_(config.head_layout()),
      qkv_(make_projection(block, name, config)),
      out_(block, joined_heads(config), {{name + ".out", config.dim, Role::attn_out}},
           residual_std(config, joined_heads(config)), config.has_out_bias()),
      has_qk_norm_(config.has_qk_norm(layer)),
      query_norm_(has_qk_norm_ ? make_qk_norm(block, name + ".query_norm", config.heads, config) : Norm()),
      key_norm_(has_qk_norm_ ? make_qk_norm(block, name + ".key_norm", config.kv_heads, config) : Norm()),
      has_rope_(config.has_rope(layer)),
      has_local_angles_(config.local_rope_theta && config.local_layers.has(layer)),
      options_{.scale = config.attention_scale, .mask = config.mask(layer)} {}

}  // namespace lathe
