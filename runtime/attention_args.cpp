#include "runtime/attention_args.h"

#include <array>

#include "runtime/view_gradients.h"

namespace lathe {
namespace {

std::array<Tensor, 3> split_heads(const Tensor& qkv, const HeadLayout& layout) {
  return {heads_of(qkv, 0, layout.heads, layout.head_dim),
          heads_of(qkv, layout.key_offset(), layout.kv_heads, layout.head_dim),
          heads_of(qkv, layout.value_offset(), layout.kv_heads, layout.value_dim)};
}

}  // namespace

Tensor heads_of(const Tensor& x, int64_t first, int64_t count, int64_t size) {
  const int64_t width = x.size(2);
  return untracked(x).strided({x.size(0), x.size(1), count, size}, {x.size(1) * width, width, size, 1}, first);
}

AttentionArgs packed_attention_args(const Tensor& qkv, const HeadLayout& layout) {
  const auto [q, k, v] = split_heads(qkv, layout);
  return {.out = Tensor::empty(q.device(), q.shape().with(3, layout.value_dim), q.dtype()),
          .lse = Tensor::empty(q.device(), {q.size(0), layout.heads, q.size(1)}),
          .q = q,
          .k = k,
          .v = v,
          .scale = default_attention_scale(layout.head_dim)};
}

AttentionGradients packed_attention_gradients(const Tensor& dqkv, const HeadLayout& layout, const Tensor& dout) {
  const auto [dq, dk, dv] = split_heads(dqkv, layout);
  return {dq, dk, dv, dout.reshaped(dq.shape().with(3, layout.value_dim))};
}

}  // namespace lathe
