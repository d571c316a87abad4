// Softmax cross-entropy and its gradient, a row at a time while the row is in cache.
#include <algorithm>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/tasks.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/cross_entropy.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

float row_cross_entropy(Values logits, int64_t vocab, int64_t padded_vocab, int64_t target, float grad_scale) {
  // Max may drop a NaN, but the sum below keeps it.
  Floats top = splat(-INFINITY);
  for_lanes(vocab, [&](Lanes at) LATHE_LANES { top = hn::Max(top, at.padded(at.read(logits), -INFINITY)); });
  top = hn::MaxOfLanes(kFloats, top);

  const auto weight = [&](Lanes at) LATHE_LANES { return power_of_two((at.read(logits) - top) * splat(kLog2E)); };
  const float target_logit = logits.get(target);
  const bool keeps_weights = grad_scale != 0 && logits.is_fp32();  // bf16 would round them twice
  Floats sums = splat(0);
  for_lanes(vocab, [&](Lanes at) LATHE_LANES {
    const Floats weights = weight(at);
    if (keeps_weights) at.write(logits, weights);
    sums += at.padded(weights, 0);
  });
  const float sum = sum_of(sums);
  const float loss = std::log(sum) - (target_logit - hn::GetLane(top));
  if (grad_scale == 0) return loss;

  const Floats factor = splat(grad_scale / sum);
  for_lanes(vocab,
            [&](Lanes at) LATHE_LANES { at.write(logits, (keeps_weights ? at.read(logits) : weight(at)) * factor); });
  logits.set(target, grad_scale * std::expm1(-loss));
  for (int64_t i = vocab; i < padded_vocab; ++i) logits.set(i, 0);
  return loss;
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(row_cross_entropy);

void CpuDevice::cross_entropy(const Tensor& losses, const Tensor& logits, const Tensor& targets, int64_t vocab,
                              float grad_scale) {
  const MatrixView rows{Values(logits), logits.size(-1)};
  parallel_rows(targets.numel(), vocab, [&](int64_t i) {
    losses.data<float>()[i] =
        HWY_DYNAMIC_DISPATCH(row_cross_entropy)(rows.row(i), vocab, rows.pitch, targets.data<int32_t>()[i], grad_scale);
  });
}

// A chunk has about 16 MB of logits, which fit the last-level cache. It has at least 256 tokens, because every chunk
// reads the weights twice and updates their gradient.
int64_t CpuDevice::head_chunk_tokens(int64_t padded_vocab) const {
  constexpr int64_t kChunkLogits = int64_t{4} << 20;
  constexpr int64_t kLeastTokens = 256;
  return std::max<int64_t>(1, kChunkLogits / padded_vocab / kLeastTokens) * kLeastTokens;
}

}  // namespace lathe::cpu
#endif
