// How low-precision state is stored. Every rounding is stochastic: between neighbouring stored values lo <= |x| <= hi,
// hi is taken with probability (|x| - lo) / (hi - lo), so the mean is exact. Rounded to nearest, a bf16 average with a
// decay of 0.999 could never fall.
//
// int8 keeps s = max |x| for each quantization block of 64, and a byte q for each element:
//
//   signed        x = s sign(q) (q / 127)^2     below the value of q = 1: always 0
//   non-negative  x = s (q / 255)^4             above 0: always at least q = 4
//
// The powers spend codes on small values. Both limits err towards a smaller step: m rounds down, and v up.
#pragma once

#include <cmath>
#include <cstdint>

#include "optim/scalar.h"
#include "runtime/dtype.h"
#include "runtime/portable.h"

namespace lathe {

enum class Encoding : uint8_t { fp32, bf16, signed_byte, non_negative_byte };

LATHE_HOST_DEVICE inline bool is_byte(Encoding encoding) { return encoding >= Encoding::signed_byte; }

// `noise` is 32 random bits.
LATHE_HOST_DEVICE inline BFloat16 round_stochastically(float x, uint32_t noise) {
  return truncate_to_bf16(x, noise >> 16);
}

// `code` if `level` lies at `low`, and code + 1 with a probability that grows to 1 at `high`.
LATHE_HOST_DEVICE inline int choose_code(int code, float level, float low, float high, uint32_t noise) {
  const float uniform = static_cast<float>(static_cast<int>(noise >> 8)) * 0x1p-24f;
  return code + (uniform * (high - low) < level - low ? 1 : 0);
}

// |x| / s in [0, 1]. A division, because 1 / s can overflow.
LATHE_HOST_DEVICE inline float share_of(float x, float scale) { return scale > 0 ? smaller(fabsf(x) / scale, 1) : 0; }

struct SignedByte {
  LATHE_HOST_DEVICE static float decode(uint8_t code, float scale) {
    const float root = static_cast<float>(static_cast<int8_t>(code)) / 127;
    return scale * (root * fabsf(root));
  }

  LATHE_HOST_DEVICE static uint8_t encode(float x, float scale, uint32_t noise) {
    const float level = share_of(x, scale) * (127 * 127);
    const int below = static_cast<int>(sqrtf(level));
    const auto q = static_cast<float>(below);
    const int code = level < 1 ? 0 : choose_code(below, level, q * q, (q + 1) * (q + 1), noise);
    return static_cast<uint8_t>(x < 0 ? -code : code);
  }
};

struct NonNegativeByte {
  LATHE_HOST_DEVICE static float fourth(float x) { return (x * x) * (x * x); }

  LATHE_HOST_DEVICE static float decode(uint8_t code, float scale) {
    return scale * fourth(static_cast<float>(code) / 255);
  }

  LATHE_HOST_DEVICE static uint8_t encode(float x, float scale, uint32_t noise) {
    const float level = share_of(x, scale) * fourth(255);
    const int root = static_cast<int>(sqrtf(sqrtf(level)));
    const int below = root < 254 ? root : 254;
    const auto q = static_cast<float>(below);
    const int code = choose_code(below, level, fourth(q), fourth(q + 1), noise);
    return static_cast<uint8_t>(x > 0 && code < 4 ? 4 : code);
  }
};

LATHE_HOST_DEVICE inline float decode_byte(Encoding encoding, uint8_t code, float scale) {
  return encoding == Encoding::signed_byte ? SignedByte::decode(code, scale) : NonNegativeByte::decode(code, scale);
}

LATHE_HOST_DEVICE inline uint8_t encode_byte(Encoding encoding, float x, float scale, uint32_t noise) {
  return encoding == Encoding::signed_byte ? SignedByte::encode(x, scale, noise)
                                           : NonNegativeByte::encode(x, scale, noise);
}

}  // namespace lathe
