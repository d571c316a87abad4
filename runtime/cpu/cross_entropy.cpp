// Softmax cross-entropy and its gradient, a row at a time while the row is in cache.
#include <algorithm>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/tasks.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/cross_entropy.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

// The vector form of Capped in element_math.h.
HWY_INLINE Floats capped(Floats z, LogitCap cap) {
  const Floats x = z * splat(1 / cap.limit);
  const Floats one = splat(1);
  return cap.kind == LogitCap::Kind::tanh ? splat(cap.limit) * hn::MulSub(splat(2), logistic(x + x), one)
                                          : z / hn::Sqrt(hn::MulAdd(x, x, one));
}

HWY_INLINE Floats slope_at(Floats u, LogitCap cap) {
  const Floats x = u * splat(1 / cap.limit);
  const Floats room = hn::Abs(hn::NegMulAdd(x, x, splat(1)));
  return cap.kind == LogitCap::Kind::tanh ? room : room * hn::Sqrt(room);
}

template <bool IsCapped>
HWY_INLINE void score_row(const CrossEntropy& args, int64_t row, Values logits, int64_t target) {
  const int64_t vocab = args.vocab;
  const LogitCap cap = args.cap;
  const auto value_of = [&](Floats z) LATHE_LANES { return IsCapped ? capped(z, cap) : z; };

  // Max may drop a NaN, but the sum below keeps it.
  Floats top = splat(-INFINITY);
  for_lanes(vocab, [&](Lanes at) LATHE_LANES { top = hn::Max(top, at.padded(at.read(logits), -INFINITY)); });
  top = value_of(hn::MaxOfLanes(kFloats, top));

  const auto weight = [&](Floats u) LATHE_LANES { return power_of_two((u - top) * splat(kLog2E)); };
  const Floats target_logit = value_of(splat(logits.get(target)));
  // A logit's gradient is its weight, times the cap's slope, times a factor that needs the sum.
  const auto term = [&](Floats u) LATHE_LANES { return IsCapped ? weight(u) * slope_at(u, cap) : weight(u); };
  const bool keeps_terms = args.grad_scale != 0 && logits.is_fp32();  // bf16 would round them twice
  Floats sums = splat(0);
  for_lanes(vocab, [&](Lanes at) LATHE_LANES {
    const Floats u = value_of(at.read(logits));
    sums += at.padded(weight(u), 0);
    if (keeps_terms) at.write(logits, term(u));
  });
  const float sum = sum_of(sums);
  const float log_sum = std::log(sum) + hn::GetLane(top);
  const float loss = std::log(sum) - hn::GetLane(target_logit - top);
  args.losses.data<float>()[row] = loss;
  if (args.log_sums) args.log_sums.data<float>()[row] = log_sum;
  if (args.grad_scale == 0) return;

  const float from_z_loss = 2 * args.z_loss * log_sum;
  const Floats factor = splat(args.grad_scale * (1 + from_z_loss) / sum);
  for_lanes(vocab, [&](Lanes at) LATHE_LANES {
    at.write(logits, (keeps_terms ? at.read(logits) : term(value_of(at.read(logits)))) * factor);
  });
  const float slope = IsCapped ? hn::GetLane(slope_at(target_logit, cap)) : 1;
  logits.set(target, args.grad_scale * (std::expm1(-loss) + from_z_loss * std::exp(-loss)) * slope);
}

void row_cross_entropy(const CrossEntropy& args, int64_t row) {
  const int64_t padded_vocab = args.logits.size(-1);
  const Values logits = Values(args.logits) + row * padded_vocab;
  const int64_t target = args.targets.data<int32_t>()[row];
  if (target < 0) {
    args.losses.data<float>()[row] = 0;
    if (args.log_sums) args.log_sums.data<float>()[row] = 0;
  } else if (args.cap.limit > 0) {
    score_row<true>(args, row, logits, target);
  } else {
    score_row<false>(args, row, logits, target);
  }
  if (args.grad_scale == 0) return;
  for (int64_t i = target < 0 ? 0 : args.vocab; i < padded_vocab; ++i) logits.set(i, 0);
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(row_cross_entropy);

void CpuDevice::cross_entropy(const CrossEntropy& args) {
  parallel_rows(args.targets.numel(), args.vocab,
                [&](int64_t row) { HWY_DYNAMIC_DISPATCH(row_cross_entropy)(args, row); });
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
