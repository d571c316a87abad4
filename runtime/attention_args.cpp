#include "runtime/attention_args.h"

#include <array>

namespace lathe {
namespace {

std::array<Tensor, 3> split_heads(const Tensor& qkv, const HeadLayout& layout) {
  const Tensor heads = qkv.reshaped({qkv.size(0), qkv.size(1), -1, layout.head_dim});
  const int64_t first_value = layout.heads + layout.kv_heads;
  return {heads.sliced(2, 0, layout.heads), heads.sliced(2, layout.heads, first_value),
          heads.sliced(2, first_value, heads.size(2))};
}

}  // namespace

AttentionArgs packed_attention_args(const Tensor& qkv, const HeadLayout& layout) {
  const auto [q, k, v] = split_heads(qkv, layout);
  return {.out = empty_like(q),
          .lse = Tensor::empty(q.device(), {q.size(0), layout.heads, q.size(1)}),
          .q = q,
          .k = k,
          .v = v,
          .scale = default_attention_scale(layout.head_dim)};
}

AttentionGradients packed_attention_gradients(const Tensor& dqkv, const HeadLayout& layout, const Tensor& dout) {
  const auto [dq, dk, dv] = split_heads(dqkv, layout);
  return {dq, dk, dv, dout.reshaped(dq.shape())};
}

}  // namespace lathe
