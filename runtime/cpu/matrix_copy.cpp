#include "runtime/cpu/matrix_copy.h"

#include <algorithm>

#include "runtime/host/pitch.h"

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

// A square of up to kLanes x kLanes, in registers. Each round rotates the bits of an element's index by one, so after
// log2(kLanes) rounds its row and its column have changed places.
HWY_INLINE void transpose_square(MatrixView to, MatrixView from, int64_t rows, int64_t cols) {
  Floats square[kLanes];
#pragma GCC unroll 16
  for (int64_t r = 0; r < kLanes; ++r) square[r] = r < rows ? Lanes{0, cols}.read(from.row(r)) : splat(0);
#if HWY_TARGET == HWY_AVX2  // which is slow to move single lanes between halves: transpose within them, then swap them
#pragma GCC unroll 2
  for (int round = 0; round < 2; ++round) {
    Floats next[kLanes];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const int r = i / 2 * 4 + i % 2;
      next[r + r % 2] = hn::InterleaveLower(kFloats, square[r], square[r + 2]);
      next[r + r % 2 + 1] = hn::InterleaveUpper(kFloats, square[r], square[r + 2]);
    }
#pragma GCC unroll 8
    for (int r = 0; r < kLanes; ++r) square[r] = next[r];
  }
#pragma GCC unroll 4
  for (int r = 0; r < 4; ++r) {
    const Floats upper = hn::ConcatUpperUpper(kFloats, square[r + 4], square[r]);
    square[r] = hn::ConcatLowerLower(kFloats, square[r + 4], square[r]);
    square[r + 4] = upper;
  }
#elif HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t done = 1; done < kLanes; done *= 2) {
    Floats next[kLanes];
#pragma GCC unroll 8
    for (int64_t r = 0; r < kLanes / 2; ++r) {
      next[r] = hn::ConcatEven(kFloats, square[2 * r + 1], square[2 * r]);
      next[r + kLanes / 2] = hn::ConcatOdd(kFloats, square[2 * r + 1], square[2 * r]);
    }
#pragma GCC unroll 16
    for (int64_t r = 0; r < kLanes; ++r) square[r] = next[r];
  }
#endif
#pragma GCC unroll 16
  for (int64_t c = 0; c < kLanes; ++c) {
    if (c < cols) Lanes{0, rows}.write(to.row(c), square[c]);
  }
}

void transpose_matrix(MatrixView to, MatrixView from, int64_t rows, int64_t cols) {
  const bool fp32 = to.first.is_fp32() && from.first.is_fp32();
  // Bands of 16 source rows fill whole cache lines of the target.
  for (int64_t top = 0; top < rows; top += kCacheLineFloats) {
    for (int64_t c = 0; c < cols; c += kLanes) {
      for (int64_t r = top; r < std::min(rows, top + kCacheLineFloats); r += kLanes) {
        if (fp32 && r + kLanes <= rows && c + kLanes <= cols) {  // with constant types and sizes, nothing branches
          transpose_square({to.first.fp32() + c * to.pitch + r, to.pitch},
                           {from.first.fp32() + r * from.pitch + c, from.pitch}, kLanes, kLanes);
        } else {
          transpose_square(to.from(c, r), from.from(r, c), std::min(kLanes, rows - r), std::min(kLanes, cols - c));
        }
      }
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
