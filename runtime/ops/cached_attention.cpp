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
Tensor attend(const Tensor& query, const Tensor& seen, const HeadLayout& layout,
              float scale) {  // seen: [positions, Hkv (D + Dv)]
  const auto heads = [&](int64_t first, int64_t size) {
    return seen.strided({layout.kv_heads, seen.size(0), size}, {size, seen.size(1), 1}, first);
  };
  const Tensor queries = query.reshaped({layout.kv_heads, layout.group_size(), layout.head_dim});
  const Tensor keys = heads(0, layout.head_dim);
  const Tensor values = heads(layout.kv_heads * layout.head_dim, layout.value_dim);
  return product(softmax(product(queries, keys.transposed(), {.alpha = scale})), values).reshaped({-1});
}

int64_t first_key(const AttentionMask& mask, int64_t position) {
  const int64_t in_chunk = mask.chunk > 0 ? position - position % mask.chunk : 0;
  return mask.window > 0 ? std::max(in_chunk, position - mask.window + 1) : in_chunk;
}

}  // namespace

Tensor cached_attention(const Tensor& qkv, const HeadLayout& layout, AttentionCache& cache,
                        const AttentionOptions& options) {
  const Span span("cached_attention");
  LATHE_REQUIRE(Tape::active() == nullptr, "cached_attention has no gradient; pause the tape");
  LATHE_REQUIRE(!options.mask.document_starts && !options.max_logits,
                "cached_attention takes one document in each sequence, and finds no largest logits");
  const float scale = options.scale.value_or(default_attention_scale(layout.head_dim));
  const Tensor input = packed_heads("cached_attention", qkv, layout);
  const int64_t past = cache.length;
  LATHE_REQUIRE(past == 0 || cache.rows.size(0) == qkv.size(0), "cached_attention: {} does not continue a cache of {}",
                describe(qkv), describe(cache.rows));
  append(cache, input.sliced(2, layout.key_offset(), layout.width()));
  const Shape shape = qkv.shape().with(2, layout.heads * layout.value_dim);
  if (past == 0) {
    AttentionArgs args = packed_attention_args(input, layout);
    args.scale = scale;
    args.mask = options.mask;
    args.is_prompt = true;
    qkv.device().attention_forward(args);
    return args.out.reshaped(shape);
  }
  Tensor y = Tensor::empty(qkv.device(), shape, qkv.dtype());
  for (int64_t b = 0; b < qkv.size(0); ++b) {
    const Tensor queries = contiguous(input.at(b).sliced(1, 0, layout.key_offset()), DType::f32);
    const int64_t oldest = first_key(options.mask, past);
    const Tensor kept = contiguous(cache.rows.at(b).sliced(0, oldest, cache.length), DType::f32);
    for (int64_t t = 0; t < qkv.size(1); ++t) {
      const Tensor seen = kept.sliced(0, first_key(options.mask, past + t) - oldest, past + t + 1 - oldest);
      copy_into(y.at(b).at(t), attend(queries.at(t), seen, layout, scale));
    }
  }
  return y;
}

}  // namespace lathe
