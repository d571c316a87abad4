#include "runtime/cpu/matrix_copy.h"

#include <algorithm>

#define HWY_TARGET_INCLUDE "runtime/cpu/matrix_copy.cpp"
#include "runtime/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

void copy_matrix(MatrixView to, MatrixView from, int64_t rows, int64_t cols) {
  if (to.first.is_fp32() && from.first.is_fp32() && cols % kLanes == 0) {  // short rows are faster without type tests
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < cols; c += kLanes)
        store(to.first.fp32(), r * to.pitch + c, load(from.first.fp32(), r * from.pitch + c));
    }
    return;
  }
  for (int64_t r = 0; r < rows; ++r) {
    const Values source = from.row(r);
    const Values target = to.row(r);
    for_lanes(cols, [&](Lanes at) LATHE_LANES { at.write(target, at.read(source)); });
  }
}

HWY_INLINE void transpose_4x4(float* to, int64_t to_pitch, const float* from, int64_t from_pitch) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < 16; ++i) to[i % 4 * to_pitch + i / 4] = from[i / 4 * from_pitch + i % 4];
#else
  const hn::FixedTag<float, 4> quad;
  const auto a = hn::LoadU(quad, from);
  const auto b = hn::LoadU(quad, from + from_pitch);
  const auto c = hn::LoadU(quad, from + 2 * from_pitch);
  const auto d = hn::LoadU(quad, from + 3 * from_pitch);
  const auto ac_low = hn::InterleaveLower(quad, a, c);  // a0 c0 a1 c1
  const auto bd_low = hn::InterleaveLower(quad, b, d);
  const auto ac_high = hn::InterleaveUpper(quad, a, c);  // a2 c2 a3 c3
  const auto bd_high = hn::InterleaveUpper(quad, b, d);
  hn::StoreU(hn::InterleaveLower(quad, ac_low, bd_low), quad, to);
  hn::StoreU(hn::InterleaveUpper(quad, ac_low, bd_low), quad, to + to_pitch);
  hn::StoreU(hn::InterleaveLower(quad, ac_high, bd_high), quad, to + 2 * to_pitch);
  hn::StoreU(hn::InterleaveUpper(quad, ac_high, bd_high), quad, to + 3 * to_pitch);
#endif
}

void transpose_matrix(MatrixView to, MatrixView from, int64_t rows, int64_t cols) {
  // Bands of 16 source rows fill whole cache lines of the target.
  constexpr int64_t kBand = 16;
  const bool fp32 = to.first.is_fp32() && from.first.is_fp32();
  for (int64_t top = 0; top < rows; top += kBand) {
    const int64_t bottom = std::min(rows, top + kBand);
    int64_t c = 0;
    for (; fp32 && bottom - top == kBand && c + 4 <= cols; c += 4) {
      for (int64_t r = top; r < bottom; r += 4) {
        transpose_4x4(to.first.fp32() + c * to.pitch + r, to.pitch, from.first.fp32() + r * from.pitch + c, from.pitch);
      }
    }
    for (; c < cols; ++c) {
      for (int64_t r = top; r < bottom; ++r) to.first.set(c * to.pitch + r, from.first.get(r * from.pitch + c));
    }
  }
}

void sum_matrices(MatrixView to, MatrixSum terms, int64_t rows, int64_t cols) {
  const Floats beta = splat(terms.beta);
  for (int64_t r = 0; r < rows; ++r) {
    float* const parts = terms.parts.row(r).fp32();
    const Values addend = terms.addend.row(r);
    const Values target = to.row(r);
    for_lanes(cols, [&](Lanes at) LATHE_LANES {
      Floats sum = at.read(parts);
      for (int64_t part = 1; part < terms.part_count; ++part) sum += at.read(parts + part * terms.part_stride);
      sum *= splat(terms.alpha);
      if (addend) sum = hn::MulAdd(beta, at.read(addend), sum);
      if (terms.bias) sum += at.read(terms.bias);
      at.write(target, sum);
    });
  }
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(copy_matrix);
HWY_EXPORT(transpose_matrix);
HWY_EXPORT(sum_matrices);

void copy_matrix(MatrixView to, MatrixView from, int64_t rows, int64_t cols) {
  HWY_DYNAMIC_DISPATCH(copy_matrix)(to, from, rows, cols);
}

void transpose_matrix(MatrixView to, MatrixView from, int64_t rows, int64_t cols) {
  HWY_DYNAMIC_DISPATCH(transpose_matrix)(to, from, rows, cols);
}

void sum_matrices(MatrixView to, const MatrixSum& terms, int64_t rows, int64_t cols) {
  HWY_DYNAMIC_DISPATCH(sum_matrices)(to, terms, rows, cols);
}

}  // namespace lathe::cpu
#endif
