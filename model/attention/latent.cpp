#include "model/attention/latent.h"

#include <vector>

#include "runtime/ops/general.h"

namespace lathe {
namespace {

std::vector<Linear::Output> down_projections(const std::string& name, const LatentConfig& ranks, int64_t rope_dim) {
  std::vector<Linear::Output> outputs{{name + ".kv_down", ranks.kv_rank, Role::latent},
                                      {name + ".key_rope", rope_dim, Role::key}};
  if (ranks.query_rank > 0) outputs.insert(outputs.begin(), {name + ".query_down", ranks.query_rank, Role::latent});
  return outputs;
}

Norm latent_norm(const ParamBlock& block, const std::string& name, int64_t rank, const ModelConfig& config) {
  Norm norm = rank > 0 ? Norm(block, name, rank, config) : Norm();
  norm.eps = 1e-6f;  // whatever norm_eps is, as in DeepSeek's models
  return norm;
}

int64_t query_input(const ModelConfig& config) {
  const int64_t rank = config.latent.value().query_rank;
  return rank > 0 ? rank : config.dim;
}

}  // namespace

Tensor LatentProjection::operator()(const Tensor& x) const {
  const auto [query_rank, kv_rank] = ranks_;
  const Tensor down = down_(x);
  const Tensor queries = query_(query_rank > 0 ? query_norm_(slice(down, 2, 0, query_rank)) : x);
  const Tensor up = keys_and_values_(kv_norm_(slice(down, 2, query_rank, query_rank + kv_rank)));

  const auto as_heads = [&x](const Tensor& part, int64_t heads) {
    return reshape(part, {x.size(0), x.size(1), heads, -1});
  };
  const int64_t own_keys = layout_.heads * (layout_.head_dim - rope_dim_);
  const Tensor shared = as_heads(slice(down, 2, query_rank + kv_rank, down.size(2)), 1);
  const Tensor keys = concat(
      {shared.expanded(shared.shape().with(2, layout_.heads)), as_heads(slice(up, 2, 0, own_keys), layout_.heads)});
  return concat({queries, reshape(keys, queries.shape()), slice(up, 2, own_keys, up.size(2))});
}

Cost LatentProjection::cost(const ModelConfig& config) {
  const auto [query_rank, kv_rank] = config.latent.value();
  const HeadLayout layout = config.head_layout();
  const Cost query = Linear::cost(query_input(config), layout.key_offset()) +
                     (query_rank > 0 ? Norm::cost(query_rank) : config.dim * Cost{.saved = -1});  // x is saved once
  return Linear::cost(config.dim, query_rank + kv_rank + config.rotary_dim()) + query + Norm::cost(kv_rank) +
         Linear::cost(kv_rank, layout.width() - layout.key_offset() - config.heads * config.rotary_dim()) +
         layout.width() * Cost{.gradients = 1};
}

LatentProjection::LatentProjection(const ParamBlock& block, const std::string& name, const ModelConfig& config)
    : layout_(config.head_layout()),
      ranks_(config.latent.value()),
      rope_dim_(config.rotary_dim()),
      down_(block, config.dim, down_projections(name, ranks_, rope_dim_), matrix_std(config, config.dim),
            config.has_qkv_bias()),
      query_norm_(latent_norm(block, name + ".query_down_norm", ranks_.query_rank, config)),
      kv_norm_(latent_norm(block, name + ".kv_down_norm", ranks_.kv_rank, config)),
      query_(block, query_input(config), {{name + ".query", layout_.key_offset(), Role::query, config.heads}},
             matrix_std(config, query_input(config)), false),
      keys_and_values_(block, ranks_.kv_rank,
                       {{name + ".key", config.heads * (config.head_dim - rope_dim_), Role::key, config.heads},
                        {name + ".value", config.heads * layout_.value_dim, Role::value}},
                       matrix_std(config, ranks_.kv_rank), false) {}

}  // namespace lathe
