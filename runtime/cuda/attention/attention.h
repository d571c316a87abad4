// What the attention kernels share. With s = scale q k', p = softmax(s) and out = p v, the gradients are
//
//   delta = rowsum(dout * out)      ds = scale p * (dout v' - delta)
//   dq = ds k                       dk = ds' q                  dv = p' dout
//
// One kernel computes dq, and another dk and dv. Both recompute p as exp(s - lse), so that neither needs atomics.
#pragma once

#include <cstdint>

#include "runtime/base/integer.h"
#include "runtime/kernels.h"

namespace lathe::cuda {

// What the backward pass needs to know of a query.
struct alignas(8) QueryStats {
  float lse;
  float delta;
};

// QueryStats are stored as [B, H, T rounded up to this], with zeros in the padding.
inline constexpr int kStatsPadding = 64;

struct AttentionShape {
  explicit AttentionShape(const AttentionArgs& args)
      : batch(args.q.size(0)),
        heads(args.q.size(2)),
        kv_heads(args.k.size(2)),
        head_dim(args.q.size(3)),
        value_dim(args.v.size(3)),
        q_pitch(args.q.stride(1)),
        k_pitch(args.k.stride(1)),
        v_pitch(args.v.stride(1)),
        time(static_cast<int>(args.q.size(1))),
        scale(args.scale),
        first_key(args) {}

  int64_t batch;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t value_dim;
  int64_t q_pitch;  // elements from one token to the next
  int64_t k_pitch;
  int64_t v_pitch;
  int time;
  float scale;
  FirstKey first_key;

  LATHE_HOST_DEVICE int64_t group_size() const { return heads / kv_heads; }
  LATHE_HOST_DEVICE int64_t out_pitch() const { return heads * value_dim; }
  LATHE_HOST_DEVICE int64_t padded_time() const { return round_up(time, kStatsPadding); }

  // Where a head of sequence b begins in each array.
  LATHE_HOST_DEVICE int64_t queries(int64_t b, int64_t head) const { return b * time * q_pitch + head * head_dim; }
  LATHE_HOST_DEVICE int64_t keys(int64_t b, int64_t head) const { return b * time * k_pitch + head * head_dim; }
  LATHE_HOST_DEVICE int64_t values(int64_t b, int64_t head) const { return b * time * v_pitch + head * value_dim; }
  LATHE_HOST_DEVICE int64_t outputs(int64_t b, int64_t head) const { return b * time * out_pitch() + head * value_dim; }
  LATHE_HOST_DEVICE int64_t stats(int64_t b, int64_t head) const { return (b * heads + head) * padded_time(); }
};

// The three inputs, or their gradients.
template <class T>
struct Qkv {
  explicit Qkv(const AttentionArgs& args) : q(args.q.data<T>()), k(args.k.data<T>()), v(args.v.data<T>()) {}
  explicit Qkv(const AttentionGradients& d) : q(d.dq.data<T>()), k(d.dk.data<T>()), v(d.dv.data<T>()) {}

  T* q;
  T* k;
  T* v;
};

// The tensor-core kernels, for bf16 arrays aligned to 16 bytes. A v with the shape of k must have its strides too.
inline bool has_flash_kernels(int64_t head_dim, int64_t value_dim) {
  if (head_dim != value_dim) return head_dim == 192 && value_dim == 128;
  return head_dim == 256 || (head_dim % 32 == 0 && head_dim <= 128);
}
void flash_forward(const AttentionArgs& args);
void flash_backward(const AttentionArgs& args, const AttentionGradients& gradients, const QueryStats* stats);

}  // namespace lathe::cuda
