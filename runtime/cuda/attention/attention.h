// What the attention kernels share. With s = q k' / sqrt(D), p = softmax(s) and out = p v, the gradients are
//
//   delta = rowsum(dout * out)      ds = p * (dout v' - delta) / sqrt(D)
//   dq = ds k                       dk = ds' q                  dv = p' dout
//
// p is recomputed as exp(s - lse). One kernel owns rows of dq and another rows of dk and dv. Each recomputes p, which
// is the price of having no atomics.
#pragma once

#include <cmath>
#include <cstdint>

#include "runtime/base/integer.h"
#include "runtime/kernels.h"

namespace lathe::cuda {

// What the backward pass needs to know of a query.
struct alignas(8) QueryStats {
  float lse;
  float delta;
};

// They are stored [B, H, T rounded up to this], with zeros in the padding.
inline constexpr int kStatsPadding = 64;

struct AttentionShape : HeadLayout {
  int64_t batch;
  int time;
  float scale;

  AttentionShape(const Tensor& qkv, const HeadLayout& layout)
      : HeadLayout(layout),
        batch(qkv.size(0)),
        time(static_cast<int>(qkv.size(1))),
        scale(1 / std::sqrt(static_cast<float>(layout.head_dim))) {}

  LATHE_HOST_DEVICE int64_t out_width() const { return heads * head_dim; }
  LATHE_HOST_DEVICE int64_t padded_time() const { return round_up(time, kStatsPadding); }

  // Where a head of sequence b begins: the first three in qkv, whose rows are width() apart, the last in out.
  LATHE_HOST_DEVICE int64_t queries(int64_t b, int64_t head) const { return b * time * width() + head * head_dim; }
  LATHE_HOST_DEVICE int64_t keys(int64_t b, int64_t kv_head) const { return queries(b, kv_head) + key_offset(); }
  LATHE_HOST_DEVICE int64_t values(int64_t b, int64_t kv_head) const { return queries(b, kv_head) + value_offset(); }
  LATHE_HOST_DEVICE int64_t outputs(int64_t b, int64_t head) const { return b * time * out_width() + head * head_dim; }
  LATHE_HOST_DEVICE int64_t stats(int64_t b, int64_t head) const { return (b * heads + head) * padded_time(); }
};

inline bool has_flash_kernels(int64_t head_dim) { return head_dim % 32 == 0 && head_dim <= 128; }

// The tensor-core kernels, for bf16 arrays aligned to 16 bytes.
void flash_forward(BFloat16* out, float* lse, const BFloat16* qkv, const AttentionShape& shape);
void flash_backward(BFloat16* dqkv, const BFloat16* dout, const QueryStats* stats, const BFloat16* qkv,
                    const AttentionShape& shape);

}  // namespace lathe::cuda
