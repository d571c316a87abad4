// The coarse ops that a transformer is made of. Each checks its arguments, runs a kernel and, while a Tape is
// recording, appends its gradient. An op that takes a Tensor by value reuses its memory if nobody else holds it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/kernels.h"
#include "runtime/tensor.h"
#include "runtime/weights.h"

namespace lathe {

// Rows of table [V, C] for int32 ids of any shape, which must lie in [0, V).
Tensor embedding(const Tensor& ids, const Param& table);

// x [..., K] times the transpose of weight [N, K], plus an optional bias [N].
Tensor linear(const Tensor& x, const Param& weight, const Param& bias = {});
// The same without a bias, and with the sums left in fp32 whatever x's type.
Tensor linear_to_fp32(const Tensor& x, const Param& weight);

struct LinearParams {
  Param weight{};
  Param bias{};  // optional
};

// linear(activate(linear(x, up)), down), plus a residual if one is given. As one op, it lets a back end do the
// activation and the sum inside the matmuls.
Tensor feed_forward(const Tensor& x, const LinearParams& up, Activation activation, const LinearParams& down,
                    const Tensor& residual = {});

struct NormParams {
  NormKind kind = NormKind::rms;
  float eps = 1e-5f;
  Param weight{};    // without it the gain is 1
  Param bias{};      // optional
  float offset = 0;  // the gain is offset + weight, in fp32
};

// LayerNorm or RMSNorm over the last dimension.
Tensor norm(const Tensor& x, const NormParams& params);

struct SumAndNorm {
  Tensor sum;
  Tensor normed;
};
// x + residual and its norm, in one pass over memory.
SumAndNorm add_and_norm(const Tensor& x, const Tensor& residual, const NormParams& params);

// The ops on heads take a packed projection qkv [B, T, layout.width()].
// Normalizes each query head and each key head on its own; values pass through. A weight that is as wide as all the
// query heads, or all the key heads, normalizes them together.
Tensor norm_queries_and_keys(const Tensor& qkv, const HeadLayout& layout, const NormParams& query,
                             const NormParams& key);

// theta^(-2i/D) for i < D/2.
std::vector<double> rope_frequencies(int64_t head_dim, double theta);
// fp32 [positions, 2, D/2]: the cosines and sines of position * frequency, times `magnitude`.
Tensor rope_table(Device& device, int64_t positions, const std::vector<double>& frequencies, double magnitude = 1);
Tensor rope_table(Device& device, int64_t positions, int64_t head_dim, double theta);
// Rotary position embedding of the queries and keys. The table may be longer than T. If it is narrower than a head,
// it turns only the head's first elements.
Tensor rope(Tensor qkv, const HeadLayout& layout, const Tensor& table);

struct AttentionOptions {
  std::optional<float> scale{};  // by default 1 / sqrt(D)
  AttentionMask mask{};
  Tensor max_logits{};  // fp32 [H], optional: gets each query head's largest scale q . k that the mask shows
};
// [B, T, H Dv]: softmax(scale q k') v. Each position sees itself, and those before it that the mask shows.
Tensor causal_attention(const Tensor& qkv, const HeadLayout& layout, const AttentionOptions& options = {});
// The same for q [B, T, H, D], k [B, T, Hkv, D] and v [B, T, Hkv, Dv]. The result is [B, T, H Dv].
Tensor causal_attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {});

// The keys and values of the positions so far.
struct AttentionCache {
  Tensor rows{};  // [B, capacity, Hkv (D + Dv)]
  int64_t length = 0;
};
// Causal attention for positions that follow those in the cache, which it extends. Not differentiable.
Tensor cached_attention(const Tensor& qkv, const HeadLayout& layout, AttentionCache& cache,
                        const AttentionOptions& options = {});

// A gated activation takes [..., 2F], gate then up, to [..., F].
Tensor activate(const Tensor& x, Activation activation);

// The mean cross-entropy of softmax(x head') against targets, as an fp32 scalar. Only the first `vocab` rows of
// head count; the rest are padding.
//
// The logits are made a chunk at a time and never kept, so the gradient is computed here, in the forward pass, for
// the tape's loss scale. The result must therefore reach Tape::backward either directly or through sums. The head's
// gradient is held in a tensor of its own until then, unless Tape::promise_backward was called.
Tensor head_loss(const Tensor& x, const Param& head, const Tensor& targets, int64_t vocab);

struct HeadOptions {
  Param bias{};
  LogitCap cap{};
  float z_loss = 0;
  float weight = 1;
};
// All are fp32, and all but the last are scalars. A token with a negative target adds 0 to the means.
struct HeadLosses {
  Tensor total{};  // weight (cross_entropy + z_loss z): the only one with a gradient
  Tensor cross_entropy{};
  Tensor z{};         // the mean of log(sum(exp(logits)))^2; absent if z_loss is 0
  Tensor by_token{};  // the cross-entropies, in the shape of the targets
};
// The same with options. In place of ids, `targets` may hold fp32 draws from [0, 1). Each then picks its target as that
// quantile of the token's own softmax.
HeadLosses head_losses(const Tensor& x, const Param& head, const Tensor& targets, int64_t vocab,
                       const HeadOptions& options);

Tensor cap_logits(const Tensor& logits, LogitCap cap);

}  // namespace lathe
