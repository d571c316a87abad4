#include "model/attention/attention.h"

#include <utility>

#include "runtime/base/require.h"

namespace lathe {

Tensor Attention::operator()(const Tensor& x, const ForwardContext& context) const {  // x: [B, T, C]
  Tensor qkv = qkv_(x);                                                               // [B, T, (H + 2 Hkv) D]
  if (query_norm_.weight) qkv = norm_queries_and_keys(qkv, layout_, query_norm_, key_norm_);
  if (context.angles) qkv = rope(std::move(qkv), layout_, context.angles);
  if (context.cache != nullptr) {
    LATHE_REQUIRE(!context.document_starts, "attention with a cache takes one document in each sequence");
    return out_(cached_attention(qkv, layout_, *context.cache));
  }
  return out_(causal_attention(qkv, layout_, {.mask = {.document_starts = context.document_starts}}));
}

// q k' and p v each cost 6 H D per key. The kernel saves qkv, and a log-sum for each head.
Cost Attention::cost(const ModelConfig& config) {
  const HeadLayout layout = config.head_layout();
  const int64_t joined_heads = config.heads * config.head_dim;
  Cost cost = Linear::cost(config.dim, layout.width()) + Linear::cost(joined_heads, config.dim) +
              joined_heads * Cost{.flops_per_key = 12} + layout.width() * Cost{.saved = 1, .gradients = 1} +
              config.heads * Cost{.saved_fp32 = 1};
  if (config.qk_norm) {  // it saves the whole projection, the values too
    cost = cost + (config.heads + config.kv_heads) * Norm::cost(0) + layout.width() * Cost{.saved = 1};
  }
  return cost;
}

Attention::Attention(const ParamBlock& block, const std::string& name, const ModelConfig& config)
    : layout_(config.head_layout()),
      qkv_(block, config.dim,
           {{name + ".query", config.heads * config.head_dim, Role::query, config.heads},
            {name + ".key", config.kv_heads * config.head_dim, Role::key, config.kv_heads},
            {name + ".value", config.kv_heads * config.head_dim, Role::value}},
           config.init_std, config.bias),
      out_(block, config.heads * config.head_dim, {{name + ".out", config.dim, Role::attn_out}}, residual_std(config),
           config.bias) {
  if (config.qk_norm) {
    query_norm_ = Norm(block, name + ".query_norm", config.head_dim, config);
    key_norm_ = Norm(block, name + ".key_norm", config.head_dim, config);
  }
}

}  // namespace lathe
