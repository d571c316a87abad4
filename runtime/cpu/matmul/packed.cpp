// Our own matmul, after Goto and van de Geijn (2008). Each level of memory holds one thing:
//
//   registers   6 rows of sums, one strip wide, or two on AVX-512
//   L1 cache    6 rows of a, kDepth long
//   L2 cache    a chunk of b, kDepth x kWidth, copied into strips that are read from end to end
//
// Training multiplies thin matrices that come from main memory. So, unlike a library call, we read a in place, share
// one copy of b between tiles, and prefetch the next chunk while we multiply this one.
#include <algorithm>

#include "runtime/cpu/matmul/lookahead.h"
#include "runtime/cpu/matmul/tile.h"
#include "runtime/cpu/matrix_copy.h"
#include "runtime/cpu/scratch.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/matmul/packed.cpp"
#include "runtime/cpu/simd.h"
// Builds on simd.h.
#include "runtime/cpu/matmul/strip.h"
// Builds on strip.h.
#include "runtime/cpu/matmul/packing.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

constexpr int64_t kWidth = 128;
static_assert(kKernelCols % kStrip == 0 && kWidth % kKernelCols == 0);

// The last stage of a matmul: out = alpha sums + beta addend + bias.
struct Epilogue {
  Strip out;
  float alpha;
  float beta;
  Strip addend;
  float* bias;

  Epilogue from(int64_t r, int64_t c) const {
    const auto moved = [&](Strip x) { return Strip{x.data + r * x.pitch + c, x.pitch}; };
    return {moved(out), alpha, beta, moved(addend), bias == nullptr ? nullptr : bias + c};
  }
};

// Up to kKernelRows rows of a, and strips of b that lie end to end.
struct Operands {
  Scalars a;
  float* b;
  int64_t rows;
  int64_t depth;
  int64_t strips = 1;
};

// With one of a's strides a constant, the loop needs no arithmetic on addresses.
template <int kRows, int kStrips, bool kFromPanel, bool kInPairs>
HWY_NOINLINE void finish_rows(const Epilogue& all, const Operands& in, int64_t first_row, int64_t strip) {
  const Epilogue to = all.from(first_row, strip * kStrip);
  const float* const a = in.a.data + first_row * in.a.row_stride;
  StripSums<kRows, kStrips> sums;
  sums.for_each([&](int r, int64_t lane, Floats& sum) LATHE_LANES {
    sum = splat(0);
    if (lane % kCacheLineFloats == 0) __builtin_prefetch(to.out.data + r * to.out.pitch + lane, 1);
  });
  sums.template add_matmul<kInPairs>(kFromPanel ? Scalars{a, 1, kPanelPitch} : Scalars{a, in.a.row_stride, 1},
                                     {in.b + strip * kStrip * in.depth, kStrip}, in.depth, kStrip * in.depth);
  if (to.alpha != 1)
    sums.for_each([&](int /*r*/, int64_t /*lane*/, Floats& sum) LATHE_LANES { sum *= splat(to.alpha); });
  if (to.beta != 0) {
    sums.for_each([&](int r, int64_t lane, Floats& sum) LATHE_LANES {
      sum = hn::MulAdd(splat(to.beta), load(to.addend.data, r * to.addend.pitch + lane), sum);
    });
  }
  if (to.bias != nullptr)
    sums.for_each([&](int /*r*/, int64_t lane, Floats& sum) LATHE_LANES { sum += load(to.bias, lane); });
  sums.for_each([&](int r, int64_t lane, Floats& sum)
                    LATHE_LANES { store(to.out.data, r * to.out.pitch + lane, sum); });
}

// Prefetches the chunks that will be multiplied next.
struct Upcoming {
  Lookahead a;
  Lookahead b;
};

template <int kStrips, bool kFromPanel, bool kInPairs>
HWY_INLINE void finish_all_rows(const Epilogue& to, const Operands& in, int64_t strip, Upcoming& upcoming) {
  for (int turn = 0; turn < kStrips; ++turn) {
    upcoming.a.take_turn();
    upcoming.b.take_turn();
  }
  if (HWY_LIKELY(in.rows == kKernelRows))
    return finish_rows<kKernelRows, kStrips, kFromPanel, kInPairs>(to, in, 0, strip);
  if (in.rows >= 4) finish_rows<4, kStrips, kFromPanel, kInPairs>(to, in, 0, strip);
  if (in.rows % 4 >= 2) finish_rows<2, kStrips, kFromPanel, kInPairs>(to, in, 0, strip);
  if (in.rows % 2 == 1) finish_rows<1, kStrips, kFromPanel, kInPairs>(to, in, in.rows - 1, strip);
}

template <bool kFromPanel, bool kInPairs>
HWY_NOINLINE void finish_strips(const Epilogue& to, const Operands& in, Upcoming& upcoming) {
  int64_t strip = 0;
  if constexpr (kIsAvx512) {
    for (; strip + 2 <= in.strips; strip += 2) finish_all_rows<2, kFromPanel, kInPairs>(to, in, strip, upcoming);
  }
  for (; strip < in.strips; ++strip) finish_all_rows<1, kFromPanel, kInPairs>(to, in, strip, upcoming);
}

using StripKernel = void (*)(const Epilogue&, const Operands&, Upcoming&);

StripKernel kernel_for(const Factor& a) {
  if (a.in_pairs) return a.transposed ? finish_strips<true, kIsAvx512> : finish_strips<false, kIsAvx512>;
  return a.transposed ? finish_strips<true, false> : finish_strips<false, false>;
}

bool multiplies_pairs() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return false;
#endif
}

// The last columns do not fill a strip, so they go through a copy.
void finish_part_of_strip(StripKernel kernel, const Epilogue& to, const Operands& in, int64_t cols) {
  Upcoming nothing;
  float sums[kKernelRows * kStrip] = {};
  float bias[kStrip] = {};
  if (to.beta != 0) copy_matrix({sums, kStrip}, {to.addend.data, to.addend.pitch}, in.rows, cols);
  if (to.bias != nullptr) std::copy_n(to.bias, cols, bias);
  kernel({{sums, kStrip}, to.alpha, to.beta, {sums, kStrip}, to.bias == nullptr ? nullptr : bias}, in, nothing);
  copy_matrix({to.out.data, to.out.pitch}, {sums, kStrip}, in.rows, cols);
}

Cut depth_chunks(const Factor& b, int64_t depth) {
  return even_cut(depth, b.elements(kDepth), b.elements(kCacheLineFloats));
}

// Where a chunk starts in a packed b. Each chunk of the depth has pack_strips' layout, over all columns.
float* strips_of(PackedFactor packed, const Factor& b, Range depth, Range cols) {
  return packed.data + b.words(depth.first) * round_up(packed.cols, kKernelCols) + cols.first * b.words(depth.size);
}

void pack_factor(PackedFactor to, const Factor& b, int64_t depth) {
  const Cut depths = depth_chunks(b, depth);
  const bool is_plenty = depths.count() * ceil_div(to.cols, kWidth) >= thread_count();
  const Cut widths{to.cols, is_plenty ? kWidth : kKernelCols};
  parallel_for(depths.count() * widths.count(), [&](int64_t task, int /*thread*/) {
    const Range chunk = depths[task / widths.count()];
    const Range cols = widths[task % widths.count()];
    pack_strips(strips_of(to, b, chunk, cols), b, chunk, cols);
  });
}

class PackedMatmul {
 public:
  PackedMatmul(const MatmulTile& matmul, float* scratch)
      : matmul_(matmul),
        rows_(matmul.tile.rows),
        depths_(depth_chunks(matmul.b, matmul.depth.size)),
        widths_(even_cut(matmul.tile.cols.size, kWidth, 2 * kStrip)),
        b_copy_(scratch),
        a_copy_(scratch + kDepth * kWidth) {}

  void run() {
    for (int64_t d = 0; d < depths_.count(); ++d) {
      const MatrixView a = prepare_a(d);
      for (int64_t w = 0; w < widths_.count(); ++w) multiply_chunk(a, prepare_b(d, w), depth_at(d), cols_at(w));
    }
  }

 private:
  Range depth_at(int64_t d) const { return {matmul_.depth.first + depths_[d].first, depths_[d].size}; }
  Range cols_at(int64_t w) const { return {matmul_.tile.cols.first + widths_[w].first, widths_[w].size}; }

  // Prefetches x[rows, cols] in the time that it takes to multiply the tile's rows by `width` columns.
  Lookahead lookahead(const Factor& x, Range rows, Range cols, int64_t width) const {
    const MatrixView matrix = x.from(rows.first, cols.first);
    const int64_t turns = ceil_div(rows_.size, kKernelRows) * ceil_div(width, kStrip);
    return x.transposed ? Lookahead(matrix, cols.size, rows.size, turns)
                        : Lookahead(matrix, rows.size, cols.size, turns);
  }

  // Returns chunk d of a, as words. If a is transposed, each row of the result is a whole panel.
  MatrixView prepare_a(int64_t d) {
    const Factor& a = matmul_.a;
    const Range depth = depth_at(d);
    const MatrixView stored = a.from(rows_.first, depth.first);
    if (!a.transposed && stored.first.is_fp32()) return stored;
    const bool is_in_words = a.in_pairs && depth.size % 2 == 0 && stored.pitch % 2 == 0 &&
                             reinterpret_cast<uintptr_t>(stored.first.bytes()) % sizeof(float) == 0;
    if (!a.transposed && is_in_words) return {stored.first.fp32(), stored.pitch / 2};
    if (d + 1 < depths_.count()) upcoming_.a = lookahead(a, rows_, depth_at(d + 1), matmul_.tile.cols.size);
    if (a.transposed) {
      pack_panels(a_copy_, a, stored, depth.size, rows_.size);
      return {a_copy_, a.words(depth.size) * kPanelPitch};
    }
    const MatrixView copy{a_copy_, spread_pitch(a.words(depth.size))};
    words_of_rows(copy, a, stored, rows_.size, depth.size);
    return copy;
  }

  float* prepare_b(int64_t d, int64_t w) {
    if (matmul_.packed_b.data != nullptr) return strips_of(matmul_.packed_b, matmul_.b, depth_at(d), cols_at(w));
    pack_strips(b_copy_, matmul_.b, depth_at(d), cols_at(w));
    const int64_t next_w = (w + 1) % widths_.count();
    const int64_t next_d = next_w == 0 ? d + 1 : d;
    if (next_d < depths_.count())
      upcoming_.b = lookahead(matmul_.b, depth_at(next_d), cols_at(next_w), cols_at(w).size);
    return b_copy_;
  }

  // The first chunk of the depth adds the addend and the bias. Later chunks add to the output.
  Epilogue epilogue(bool is_first) const {
    const auto strip = [](MatrixView x) { return Strip{x.first.fp32(), x.pitch}; };
    const Strip out = strip(matmul_.out);
    if (!is_first) return {out, matmul_.alpha, 1, out, nullptr};
    return {out, matmul_.alpha, matmul_.beta, matmul_.beta != 0 ? strip(matmul_.addend) : out, matmul_.bias.fp32()};
  }

  void multiply_chunk(MatrixView a, float* strips, Range depth, Range cols) {
    const bool is_first = depth.first == matmul_.depth.first;
    const bool is_dense = matmul_.a.triangle == Triangle::both && matmul_.b.triangle == Triangle::both;
    const bool in_panels = matmul_.a.transposed;
    const StripKernel kernel = kernel_for(matmul_.a);
    const int64_t words = matmul_.a.words(depth.size);
    const Epilogue to = epilogue(is_first).from(0, cols.first - matmul_.tile.cols.first);
    for (int64_t r = 0; r < rows_.size; r += kKernelRows) {
      const Range rows{rows_.first + r, std::min(kKernelRows, rows_.size - r)};
      const Scalars from =
          in_panels ? Scalars{a.row(r / kKernelRows).fp32(), 1, kPanelPitch} : Scalars{a.row(r).fp32(), a.pitch, 1};
      const int64_t width = matmul_.lower_only ? std::min(cols.size, rows.end() - cols.first) : cols.size;
      // With a triangular factor, which is never in pairs, each strip has a depth of its own.
      const int64_t whole_strips =
          is_dense ? std::min(cols.size / kStrip, ceil_div(std::max<int64_t>(0, width), kStrip)) : 0;
      kernel(to.from(r, 0), {from, strips, rows.size, words, whole_strips}, upcoming_);
      for (int64_t c = whole_strips * kStrip; c < width; c += kStrip) {
        const Range strip{cols.first + c, std::min(kStrip, cols.size - c)};
        const Range used = matmul_.nonzero_depth(depth, rows, strip);
        if (used.size == 0 && !is_first) continue;
        const int64_t skipped = used.first - depth.first;
        const Operands in{{from.data + skipped * from.col_stride, from.row_stride, from.col_stride},
                          strips + c * words + skipped * kStrip,
                          rows.size,
                          matmul_.a.words(used.size)};
        strip.size == kStrip ? kernel(to.from(r, c), in, upcoming_)
                             : finish_part_of_strip(kernel, to.from(r, c), in, strip.size);
      }
    }
  }

  const MatmulTile& matmul_;
  Range rows_;
  Cut depths_;
  Cut widths_;
  float* b_copy_;
  float* a_copy_;
  Upcoming upcoming_;
};

void multiply_packed(const MatmulTile& matmul, float* scratch) { PackedMatmul(matmul, scratch).run(); }

int64_t packed_scratch_floats(int64_t rows) {
  return kDepth * kWidth + ceil_div(rows, kKernelRows) * kPanelPitch * spread_pitch(kDepth);
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(multiply_packed);
HWY_EXPORT(multiplies_pairs);
HWY_EXPORT(pack_factor);
HWY_EXPORT(packed_scratch_floats);

void multiply_packed(const MatmulTile& matmul, float* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_packed)(matmul, scratch);
}

bool multiplies_pairs() { return HWY_DYNAMIC_DISPATCH(multiplies_pairs)(); }

void pack_factor(PackedFactor to, const Factor& b, int64_t depth) { HWY_DYNAMIC_DISPATCH(pack_factor)(to, b, depth); }

int64_t packed_scratch_floats(int64_t rows) { return HWY_DYNAMIC_DISPATCH(packed_scratch_floats)(rows); }

}  // namespace lathe::cpu
#endif
