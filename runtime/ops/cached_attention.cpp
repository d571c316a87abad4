// Attention for generation, where each new position reads the stored keys and values of those before it.
#include <algorithm>

#include "runtime/ops/general.h"
#include "runtime/ops/layers.h"
#include "runtime/ops/support.h"

namespace lathe {
namespace {

// Moves to rows twice as long when they are full, or shared with a copy of the cache that may go another way.
void append(AttentionCache& cache, const Tensor& keys_and_values) {
  const int64_t length = cache.length + keys_and_values.size(1);
  if (cache.length == 0 || cache.rows.size(1) < length || !cache.rows.is_unique()) {
    const Shape shape = keys_and_values.shape().with(1, std::max(length, 2 * cache.length));
    const Tensor larger = Tensor::empty(keys_and_values.device(), shape, keys_and_values.dtype());
    if (cache.length > 0) copy_into(larger.sliced(1, 0, cache.length), cache.rows.sliced(1, 0, cache.length));
    cache.rows = larger;
  }
  copy_into(cache.rows.sliced(1, cache.length, length), keys_and_values);
  cache.length = length;
}

// One position, in fp32. The query heads that share a key head are the rows of one matmul.
Tensor attend(const Tensor& query, const Tensor& seen, const HeadLayout& layout) {  // seen: [positions, 2 Hkv D]
  const Tensor queries = query.reshaped({layout.kv_heads, layout.group_size(), layout.head_dim});
  const Tensor heads = seen.reshaped({seen.size(0), 2 * layout.kv_heads, layout.head_dim}).transposed(0, 1);
  const Tensor keys = heads.sliced(0, 0, layout.kv_heads);
  const Tensor values = heads.sliced(0, layout.kv_heads, 2 * layout.kv_heads);
  const float scale = default_attention_scale(layout.head_dim);
  return product(softmax(product(queries, keys.transposed(), {.alpha = scale})), values).reshaped({-1});
}

}  // namespace

Tensor cached_attention(const Tensor& qkv, const HeadLayout& layout, AttentionCache& cache) {
  const Span span("cached_attention");
  LATHE_REQUIRE(Tape::active() == nullptr, "cached_attention has no gradient; pause the tape");
  const Tensor input = packed_heads("cached_attention", qkv, layout);
  const int64_t past = cache.length;
  LATHE_REQUIRE(past == 0 || cache.rows.size(0) == qkv.size(0), "cached_attention: {} does not continue a cache of {}",
                describe(qkv), describe(cache.rows));
  append(cache, input.sliced(2, layout.key_offset(), layout.width()));
  const Shape shape = qkv.shape().with(2, layout.key_offset());
  if (past == 0) {
    AttentionArgs args = packed_attention_args(input, layout);
    args.is_prompt = true;
    qkv.device().attention_forward(args);
    return args.out.reshaped(shape);
  }
  Tensor y = Tensor::empty(qkv.device(), shape, qkv.dtype());
  for (int64_t b = 0; b < qkv.size(0); ++b) {
    const Tensor queries = contiguous(input.at(b).sliced(1, 0, layout.key_offset()), DType::f32);
    const Tensor seen = contiguous(cache.rows.at(b).sliced(0, 0, cache.length), DType::f32);
    for (int64_t t = 0; t < qkv.size(1); ++t) {
      copy_into(y.at(b).at(t), attend(queries.at(t), seen.sliced(0, 0, past + t + 1), layout));
    }
  }
  return y;
}

}  // namespace lathe
