// fp8 with block scales: DeepSeek-V3's blocks, and scales that are powers of two.
//
// A block's scale is the least 2^e, with e >= -54, that brings its largest magnitude to 448 or below. Each x / 2^e is
// then rounded to a code of the format E4M3, which has 4 significant bits, from 2^-9 to 448. A code times its scale is
// exactly a bf16, so a back end without fp8 gets the same products from a bf16 matmul. The floor on e keeps those
// products normal in fp32. A block that holds a NaN or an infinity becomes NaN.
#pragma once

#include <cmath>
#include <cstdint>

#include "runtime/kernels.h"

namespace lathe {

inline constexpr int64_t kFp8Block = 128;
inline constexpr int64_t kFp8Padding = 16;  // cuBLASLt's sizes are multiples of this

// These order as the magnitudes do, with NaN above infinity.
LATHE_HOST_DEVICE inline uint32_t magnitude_bits(float x) { return bits_of(x) & 0x7fffffffU; }

// With the largest magnitude m 2^k, e = k - 8, or one more if m > 1.75. Just then the addition carries into k.
LATHE_HOST_DEVICE inline float fp8_scale(uint32_t largest_bits) {
  constexpr uint32_t kLeast = 127 - 54 + 8;
  const uint32_t exponent = (largest_bits + 0x1fffffU) >> 23;
  return largest_bits >= 0x7f800000U ? NAN : float_from_bits(((exponent > kLeast ? exponent : kLeast) - 8) << 23);
}

// To nearest, ties to even, for |x| <= 448. Adding 2^20 times x's power of two leaves 3 bits of its fraction.
LATHE_HOST_DEVICE inline float round_to_e4m3(float x) {
  constexpr uint32_t kLeastNormal = 127 - 6;
  const uint32_t exponent = magnitude_bits(x) >> 23;
  const float shifter = float_from_bits(((exponent > kLeastNormal ? exponent : kLeastNormal) + 20) << 23);
  return copysignf(fabsf(x) + shifter - shifter, x);
}

// What a cast writes for one factor [lines, depth] of a matmul that sums over the depth. Each tensor is optional.
struct Fp8Factor {
  Tensor rounded{};  // bf16, contiguous, in the shape of the cast's x: each code times its scale
  // These two come together, as cuBLASLt reads them (see empty_fp8_codes).
  Tensor codes{};   // uint8 [lines, depth], each padded with zeros
  Tensor scales{};  // fp32 [depth's blocks, padded lines]. For squares [lines' blocks, depth's blocks padded to 4]
};

// Rounds x for the matmuls that sum along its rows, and for those that sum down its columns, in one pass over it.
struct Fp8Cast {
  Tensor x{};               // bf16 [R, C] with a unit last stride. Without codes, also a batch [n, R, C]
  bool in_squares = false;  // a block is 128 x 128, and not 128 elements of one line
  Tensor offsets{};         // optional, without codes: as in grouped_matmul. Blocks start anew at each group
  Fp8Factor rows{};         // the factor x
  Fp8Factor columns{};      // the factor x'
};

// dx = dy weight, and dweight = dy' x. Either may be absent.
struct Fp8LinearBackward {
  Tensor dx{};
  GradientTarget dweight{};
  Tensor dy{};
  Tensor x{};
  Tensor weight{};
};

// A cast works on tiles of 128 x 128. A band is the rows of some tiles side by side.
class Fp8Bands {
 public:
  struct Band {
    int64_t first;
    int64_t end;  // may be `first` or less, since only the device knows the groups' sizes
  };

  explicit Fp8Bands(const Fp8Cast& args)
      : rows_(args.x.size(-2)),
        groups_(args.offsets ? args.offsets.numel() - 1 : 0),
        offsets_(args.offsets.data<int32_t>()) {}

  int64_t count() const { return (rows_ + kFp8Block - 1) / kFp8Block + groups_; }

  LATHE_HOST_DEVICE Band operator[](int64_t index) const {
    int64_t start = 0;
    int64_t end = rows_;
    for (int64_t group = 0; group < groups_; ++group) {
      end = offsets_[group + 1];
      const int64_t bands = (end - start + kFp8Block - 1) / kFp8Block;
      if (index < bands) break;
      index -= bands;
      start = end;
    }
    const int64_t first = start + index * kFp8Block;
    return {first, first + kFp8Block < end ? first + kFp8Block : end};
  }

 private:
  int64_t rows_;
  int64_t groups_;
  const int32_t* offsets_;
};

// Room for the codes and scales of a factor [lines, depth].
Fp8Factor empty_fp8_codes(Device& device, int64_t lines, int64_t depth, bool in_squares);

// x, rounded in blocks that lie in one row, in one column, or in a square.
Tensor fp8_by_rows(const Tensor& x);
Tensor fp8_by_columns(const Tensor& x, const Tensor& offsets = {});
Tensor fp8_by_squares(const Tensor& x);

}  // namespace lathe
