// Vector code for every instruction set from one source, with Highway. A kernel's file names itself in
// HWY_TARGET_INCLUDE and includes this header last. Highway then includes that file again for each instruction set,
// each time under another HWY_NAMESPACE, and HWY_DYNAMIC_DISPATCH picks the processor's. Hence no include guard.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "runtime/cpu/values.h"

// AVX-512, AVX2, NEON and a portable fallback. The others would add compile time and no speed.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

// Put this after the parameters of a lambda that is the body of a vector loop.
#define LATHE_LANES HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr hn::RebindToUnsigned<FloatTag> kWords;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

HWY_INLINE Floats splat(float x) { return hn::Set(kFloats, x); }
HWY_INLINE float sum_of(Floats x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }

HWY_INLINE Floats load(Values from, int64_t i) {
  if (HWY_LIKELY(from.is_fp32())) return hn::LoadU(kFloats, from.fp32() + i);
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, FloatTag>(), from.bf16() + i);
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, halves)));
}

// Rounds as to_bf16 does; Highway's own demotion truncates.
HWY_INLINE void store(Values to, int64_t i, Floats x) {
  if (HWY_LIKELY(to.is_fp32())) return hn::StoreU(x, kFloats, to.fp32() + i);
  const auto bits = hn::BitCast(kWords, x);
  const auto rounded = bits + hn::Set(kWords, 0x7fffU) + hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1U));
  const auto quiet_nan = hn::Or(bits, hn::Set(kWords, 0x00400000U));
  const auto upper = hn::ShiftRight<16>(hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(x)), quiet_nan, rounded));
  const hn::Rebind<uint16_t, FloatTag> halves;
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<FloatTag>(), upper)), halves, to.bf16() + i);
}

static HWY_MAYBE_UNUSED HWY_NOINLINE Floats load_some(Values from, int64_t count) {
  if (HWY_TARGET == HWY_AVX3 && from.is_fp32()) return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from.fp32());
  float lanes[kLanes] = {};
  for (int64_t i = 0; i < count; ++i) lanes[i] = from.get(i);
  return load(lanes, 0);
}

static HWY_MAYBE_UNUSED HWY_NOINLINE void store_some(Values to, int64_t count, Floats x) {
  if (HWY_TARGET == HWY_AVX3 && to.is_fp32())
    return hn::BlendedStore(x, hn::FirstN(kFloats, count), kFloats, to.fp32());
  float lanes[kLanes];
  store(lanes, 0, x);
  for (int64_t i = 0; i < count; ++i) to.set(i, lanes[i]);
}

// The position of one vector in a row. The last vector may be partial: its missing lanes read as 0 and are not written.
struct Lanes {
  int64_t first;
  int64_t count;

  HWY_INLINE Floats read(Values row) const {
    return count == kLanes ? load(row, first) : load_some(row + first, count);
  }
  HWY_INLINE void write(Values row, Floats x) const {
    count == kLanes ? store(row, first, x) : store_some(row + first, count, x);
  }
  // x, with `filler` in the missing lanes.
  HWY_INLINE Floats padded(Floats x, float filler) const {
    return count == kLanes ? x : hn::IfThenElse(hn::FirstN(kFloats, count), x, splat(filler));
  }
};

// Calls body(Lanes) along a row. The loop's copy of the body sees a constant count, so it has no tail handling.
template <class Body>
HWY_INLINE void for_lanes(int64_t width, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= width; first += kLanes) body(Lanes{first, kLanes});
  if (first < width) body(Lanes{first, width - first});
}

// 2^x for x <= 128, to 2 ulp. Unlike Highway's Exp it keeps a NaN. Results below 2^-100 become 0, so that no
// subnormal number reaches a matmul, where it would be slow.
HWY_INLINE Floats power_of_two(Floats x) {
  // Adding 1.5 * 2^23 rounds x to an integer n, and leaves n + 127, the exponent field of 2^n, in the low bits.
  const Floats shifter = splat(0x1.8p23f + 127);
  const Floats shifted = x + shifter;
  const Floats two_to_n = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  const Floats f = x - (shifted - shifter);
  // The minimax polynomial for 2^f on [-1/2, 1/2].
  Floats p = hn::MulAdd(splat(0.00132647272f), f, splat(0.00967151281f));
  p = hn::MulAdd(p, f, splat(0.0555073374f));
  p = hn::MulAdd(p, f, splat(0.240222421f));
  p = hn::MulAdd(p, f, splat(0.693146978f));
  p = hn::MulAdd(p, f, splat(1));
  return hn::IfThenZeroElse(x < splat(-100), p * two_to_n);
}

HWY_INLINE Floats logistic(Floats x) {
  const Floats exponent = x * splat(-kLog2E);
  const Floats limit = splat(128);  // 2^128 is infinite. A select, because Min may drop a NaN
  return splat(1) / (splat(1) + power_of_two(hn::IfThenElse(exponent > limit, limit, exponent)));
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
