// Matmuls whose result is two vectors wide. Include after simd.h; it too is compiled once per instruction set.

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

inline constexpr int64_t kStrip = 2 * kLanes;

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

// kRows rows of a result, held in registers from start to end.
template <int kRows>
struct StripSums {
  Floats left[kRows];
  Floats right[kRows];

  // body(r, lane, sums) for both vectors of each row.
  template <class Body>
  HWY_INLINE void for_each(const Body& body) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      body(r, 0, left[r]);
      body(r, kLanes, right[r]);
    }
  }

  // Adds a[kRows, depth] b[depth, kStrip]. On a core with two threads, any instruction besides these loads and
  // multiply-adds costs time. So the loop is unrolled, and callers pass constant strides where they can.
  HWY_INLINE void add_matmul(Scalars a, Strip b, int64_t depth) {
    const float* rows_of_a[kRows];
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) rows_of_a[r] = a.data + r * a.row_stride;
    float* row = b.data;
#pragma GCC unroll 8
    for (int64_t i = 0; i < depth; ++i, row += b.pitch) {
      const Floats row_left = load(row, 0);
      const Floats row_right = load(row, kLanes);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        const Floats factor = splat(rows_of_a[r][i * a.col_stride]);
        left[r] = hn::MulAdd(factor, row_left, left[r]);
        right[r] = hn::MulAdd(factor, row_right, right[r]);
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

// out[rows, kStrip] = (or +=) a[rows, depth] b[depth, kStrip]. Six rows at a time fill AVX2's 16 registers.
HWY_INLINE void multiply_strip(Strip out, Scalars a, Strip b, int64_t rows, int64_t depth, bool accumulate) {
  int64_t r = 0;
  for (; rows - r >= 6 && rows - r != 8; r += 6) multiply_rows<6>(out, a, b, r, depth, accumulate);
  for (; rows - r >= 4; r += 4) multiply_rows<4>(out, a, b, r, depth, accumulate);
  for (; r < rows; ++r) multiply_rows<1>(out, a, b, r, depth, accumulate);
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
