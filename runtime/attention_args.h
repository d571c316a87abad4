// The arguments of the attention kernels. kernels.h gives the letters; Dv is the size of a value head.
#pragma once

#include <cmath>
#include <cstdint>

#include "runtime/portable.h"
#include "runtime/tensor.h"

namespace lathe {

// A query sees one range of keys, which ends at its own position. Each of these moves the start of that range.
struct AttentionMask {
  int64_t window = 0;  // the most keys that a query sees; 0: no limit
  int64_t chunk = 0;   // a query sees only its own chunk of this many positions; 0: no chunks
  // Optional int32 [B, T]: the position at which each token's document starts. It never falls along a sequence.
  Tensor document_starts{};

  bool is_causal_only() const { return window == 0 && chunk == 0 && !document_starts; }
};

// out = softmax(scale q k') v, over the keys that the mask shows. Query head h reads key and value head h / (H / Hkv).
// q, k and v may be columns of a wider tensor: only the stride from one token to the next is free.
struct AttentionArgs {
  Tensor out{};         // [B, T, H, Dv]
  Tensor lse{};         // fp32 [B, H, T]: the log of each softmax's denominator
  Tensor max_logits{};  // fp32 [B, H, T], optional: each query's largest scale q . k, among the keys that it sees
  Tensor q{};           // [B, T, H, D]
  Tensor k{};           // [B, T, Hkv, D]
  Tensor v{};           // [B, T, Hkv, Dv]
  float scale = 1;
  AttentionMask mask{};
  bool is_prompt = false;  // this length may never come again, so a back end should not tune for it
};

// dq, dk and dv have the strides of q, k and v, and are overwritten.
struct AttentionGradients {
  Tensor dq{};
  Tensor dk{};
  Tensor dv{};
  Tensor dout{};
};

// The mask as kernels see it: query t of sequence b sees keys first_key(b, t) to t.
class FirstKey {
 public:
  explicit FirstKey(const AttentionArgs& args)
      : time_(static_cast<int>(args.q.size(1))),
        window_(span_of(args.mask.window)),
        chunk_(span_of(args.mask.chunk)),
        starts_(args.mask.document_starts.data<int32_t>()) {}

  LATHE_HOST_DEVICE int operator()(int64_t b, int t) const {
    int first = t < chunk_ ? 0 : t - t % chunk_;
    if (t - window_ >= first) first = t - window_ + 1;
    const int start = starts_ != nullptr ? starts_[b * time_ + t] : 0;
    if (start > first) first = start < t ? start : t;
    return first;
  }

 private:
  int span_of(int64_t limit) const { return limit > 0 && limit < time_ ? static_cast<int>(limit) : time_; }

  int time_;
  int window_;
  int chunk_;
  const int32_t* starts_;
};

// The columns of a packed projection qkv [B, T, width()]: H query heads, then Hkv key heads, then Hkv value heads.
struct HeadLayout {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t value_dim = head_dim;

  LATHE_HOST_DEVICE int64_t key_offset() const { return heads * head_dim; }
  LATHE_HOST_DEVICE int64_t value_offset() const { return (heads + kv_heads) * head_dim; }
  LATHE_HOST_DEVICE int64_t width() const { return value_offset() + kv_heads * value_dim; }
  LATHE_HOST_DEVICE int64_t group_size() const { return heads / kv_heads; }
};

inline float default_attention_scale(int64_t head_dim) { return 1 / std::sqrt(static_cast<float>(head_dim)); }

// The view [B, T, count, size] of the heads that start at column `first` of x [B, T, width]. It has no gradient.
Tensor heads_of(const Tensor& x, int64_t first, int64_t count, int64_t size);

// Arguments whose q, k and v are views of a contiguous packed projection, with the default scale and new outputs.
AttentionArgs packed_attention_args(const Tensor& qkv, const HeadLayout& layout);
// The same views of its gradient. dout is contiguous, with as many elements as `out`.
AttentionGradients packed_attention_gradients(const Tensor& dqkv, const HeadLayout& layout, const Tensor& dout);

}  // namespace lathe
