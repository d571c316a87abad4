// Matmuls whose result is two vectors wide. Include after simd.h; it too is compiled once per instruction set.

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

inline constexpr int64_t kStrip = 2 * kLanes;
inline constexpr bool kIsAvx512 = HWY_TARGET == HWY_AVX3;  // which has 32 registers, to AVX2's 16

// Rows of kStrip floats.
struct Strip {
  float* data;
  int64_t pitch;
};

// A matrix that is read one element at a time, so either stride may be anything.
struct Scalars {
  const float* data;
  int64_t row_stride;
  int64_t col_stride;
};

// sum + a b. With kInPairs each lane of a and b holds two bf16, and both products are added (see multiplies_pairs).
template <bool kInPairs>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kInPairs) {  // Highway has this instruction only in a target of its own, and only in later versions
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::MulAdd(a, b, sum);
}

// kRows rows of kStrips strips of a result, held in registers from start to end.
template <int kRows, int kStrips = 1>
struct StripSums {
  static constexpr int kVectors = 2 * kStrips;
  Floats sums[kRows][kVectors];

  // body(r, lane, sums) for each vector of each row.
  template <class Body>
  HWY_INLINE void for_each(const Body& body) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) body(r, v * kLanes, sums[r][v]);
    }
  }

  // Adds a[kRows, depth] b[depth, kStrips kStrip], where b's strips lie `apart`. On a core with two threads, any
  // instruction besides these loads and multiply-adds costs time. So the loop is unrolled, and callers pass constant
  // strides where they can.
  template <bool kInPairs = false>
  HWY_INLINE void add_matmul(Scalars a, Strip b, int64_t depth, int64_t apart = 0) {
    const float* rows_of_a[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) rows_of_a[r] = a.data + r * a.row_stride;
    float* row = b.data;
#pragma GCC unroll 4
    for (int64_t i = 0; i < depth; ++i, row += b.pitch) {
      Floats of_b[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) of_b[v] = load(row, v / 2 * apart + v % 2 * kLanes);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const Floats factor = splat(rows_of_a[r][i * a.col_stride]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[r][v] = multiply_add<kInPairs>(factor, of_b[v], sums[r][v]);
      }
    }
  }
};

template <int kRows>
HWY_INLINE void multiply_rows(Strip out, Scalars a, Strip b, int64_t first_row, int64_t depth, bool accumulate) {
  float* const target = out.data + first_row * out.pitch;
  StripSums<kRows> sums;
  sums.for_each([&](int r, int64_t lane, Floats& sum)
                    LATHE_LANES { sum = accumulate ? load(target, r * out.pitch + lane) : splat(0); });
  sums.add_matmul({a.data + first_row * a.row_stride, a.row_stride, a.col_stride}, b, depth);
  sums.for_each([&](int r, int64_t lane, Floats& sum) LATHE_LANES { store(target, r * out.pitch + lane, sum); });
}

// out[rows, kStrip] = (or +=) a[rows, depth] b[depth, kStrip].
HWY_INLINE void multiply_strip(Strip out, Scalars a, Strip b, int64_t rows, int64_t depth, bool accumulate) {
  int64_t r = 0;
  constexpr int kMost = kIsAvx512 ? 8 : 6;
  for (; rows - r >= kMost && rows - r != kMost + 2; r += kMost) multiply_rows<kMost>(out, a, b, r, depth, accumulate);
  for (; rows - r >= 4; r += 4) multiply_rows<4>(out, a, b, r, depth, accumulate);
  for (; r < rows; ++r) multiply_rows<1>(out, a, b, r, depth, accumulate);
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
