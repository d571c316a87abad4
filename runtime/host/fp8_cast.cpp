// The cast to fp8 on the host, one tile at a time.
#include <algorithm>
#include <array>

#include "runtime/base/integer.h"
#include "runtime/fp8.h"
#include "runtime/host/host_device.h"
#include "runtime/host/parallel.h"
#include "runtime/host/simd_loop.h"

namespace lathe {
namespace {

// Of a value that E4M3 holds. Dividing by 2^120 gives fp32's exponent the bias of E4M3's, and its subnormals too.
uint8_t e4m3_code(float x) {
  if (std::isnan(x)) return 0x7f;
  return static_cast<uint8_t>(magnitude_bits(x * 0x1p-120f) >> 20 | (std::signbit(x) ? 0x80 : 0));
}

class Tile {
 public:
  Tile(const Fp8Cast& args, int64_t item, Fp8Bands::Band band, int64_t left)
      : args_(args),
        item_(item),
        top_(band.first),
        left_(left),
        height_(band.end - band.first),
        width_(std::min(kFp8Block, args.x.size(-1) - left)) {}

  void cast(const Fp8Factor& to, bool by_columns) const {
    if (!to.rounded && !to.codes) return;
    const Scales scales = scales_of(by_columns);
    for (int64_t r = 0; to.rounded && r < height_; ++r) {
      BFloat16* const out = row_of(to.rounded, r);
      const BFloat16* const in = row_of(args_.x, r);
      const auto round = [=](int64_t c, float scale) {
        out[c] = to_bf16(round_to_e4m3(to_float(in[c]) / scale) * scale);
      };
      by_columns ? simd_loop(width_, [round, all = scales.data()](int64_t c) { round(c, all[c]); })
                 : simd_loop(width_, [round, scale = scales[r]](int64_t c) { round(c, scale); });
    }
    if (to.codes) encode(to, scales, by_columns);
  }

 private:
  using Scales = std::array<float, kFp8Block>;  // of each line

  BFloat16* row_of(const Tensor& x, int64_t r) const {
    return x.data<BFloat16>() + (x.dims() == 3 ? item_ * x.stride(0) : 0) + (top_ + r) * x.stride(-2) + left_;
  }

  Scales scales_of(bool by_columns) const {
    std::array<uint32_t, kFp8Block> largest{};
    for (int64_t r = 0; r < height_; ++r) {
      const BFloat16* const in = row_of(args_.x, r);
      if (by_columns || args_.in_squares) {
        simd_loop(width_, [in, all = largest.data()](int64_t c) {
          const uint32_t bits = magnitude_bits(to_float(in[c]));
          all[c] = bits > all[c] ? bits : all[c];
        });
        continue;
      }
      int16_t most = 0;  // the upper half of the bits, in a type whose maximum every processor has an instruction for
#pragma omp simd reduction(max : most)
      for (int64_t c = 0; c < width_; ++c) most = std::max(most, static_cast<int16_t>(in[c].bits & 0x7fff));
      largest[r] = static_cast<uint32_t>(most) << 16;
    }
    if (args_.in_squares) largest.fill(std::ranges::max(largest));
    Scales scales{};
    std::ranges::transform(largest, scales.begin(), fp8_scale);
    return scales;
  }

  void encode(const Fp8Factor& to, const Scales& scales, bool by_columns) const {
    const int64_t first_line = by_columns ? left_ : top_;
    const int64_t start = by_columns ? top_ : left_;  // along the depth
    const int64_t block = start / kFp8Block;
    const int64_t pitch = to.scales.size(1);
    for (int64_t line = 0; line < std::min(kFp8Block, to.codes.size(0) - first_line); ++line) {
      const int64_t place =
          args_.in_squares ? first_line / kFp8Block * pitch + block : block * pitch + first_line + line;
      to.scales.data<float>()[place] = scales[line];
      uint8_t* const codes = to.codes.data<uint8_t>() + (first_line + line) * to.codes.size(1) + start;
      for (int64_t i = 0; i < std::min(kFp8Block, to.codes.size(1) - start); ++i) {
        const int64_t r = by_columns ? i : line;
        const int64_t c = by_columns ? line : i;
        const float x = r < height_ && c < width_ ? to_float(row_of(args_.x, r)[c]) : 0;
        codes[i] = e4m3_code(round_to_e4m3(x / scales[line]));
      }
    }
  }

  const Fp8Cast& args_;
  int64_t item_;
  int64_t top_;
  int64_t left_;
  int64_t height_;
  int64_t width_;
};

}  // namespace

void HostDevice::fp8_cast(const Fp8Cast& args) {
  const Fp8Bands bands(args);
  const int64_t across = ceil_div(args.x.size(-1), kFp8Block);
  const int64_t tiles = bands.count() * across;
  parallel_for((args.x.dims() == 3 ? args.x.size(0) : 1) * tiles, [&](int64_t task, int /*thread*/) {
    const Fp8Bands::Band band = bands[task % tiles / across];
    if (band.end <= band.first) return;
    const Tile tile(args, task / tiles, band, task % across * kFp8Block);
    tile.cast(args.rows, false);
    tile.cast(args.columns, true);
  });
}

}  // namespace lathe
