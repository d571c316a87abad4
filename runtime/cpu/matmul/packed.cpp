// Our own fp32 matrix product, after Goto and van de Geijn (2008). Each level of memory holds one thing:
//
//   registers   6 x kStrip sums
//   L1 cache    6 rows of a, kDepth long
//   L2 cache    a block of b, kDepth x kWidth, copied into strips that are read from end to end
//
// Training multiplies thin matrices that come from main memory, so it gains from what a library's call cannot do: a is
// read where it lies, tiles share one copy of b, and the next block is fetched while this one is multiplied.
#include <algorithm>

#include "runtime/cpu/matmul/lookahead.h"
#include "runtime/cpu/matmul/tile.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/tiles.h"

#define HWY_TARGET_INCLUDE "runtime/cpu/matmul/packed.cpp"
#include "runtime/cpu/simd.h"
// Builds on simd.h.
#include "runtime/cpu/matmul/strip.h"
// Builds on strip.h.
#include "runtime/cpu/matmul/packing.h"

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

constexpr int64_t kDepth = 384;
constexpr int64_t kWidth = 128;
static_assert(kColumnUnit % kStrip == 0 && kWidth % kColumnUnit == 0);

// What becomes of the sums: out = alpha sums + beta addend + bias.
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

// Up to kRowUnit rows of a, and strips of b that lie end to end.
struct Operands {
  Scalars a;
  float* b;
  int64_t rows;
  int64_t depth;
  int64_t strips = 1;
};

// With one of a's strides a constant, the loop needs no arithmetic on addresses.
template <int kRows, bool kFromPanel>
HWY_NOINLINE void finish_rows(const Epilogue& all, const Operands& in, int64_t first_row, int64_t strip) {
  const Epilogue to = all.from(first_row, strip * kStrip);
  const float* const a = in.a.data + first_row * in.a.row_stride;
  StripSums<kRows> sums;
  sums.for_each([&](int r, int64_t lane, Floats& sum) LATHE_LANES {
    sum = splat(0);
    if (lane == 0) __builtin_prefetch(to.out.data + r * to.out.pitch, 1);
  });
  sums.add_product(kFromPanel ? Scalars{a, 1, kPanelPitch} : Scalars{a, in.a.row_stride, 1},
                   {in.b + strip * kStrip * in.depth, kStrip}, in.depth);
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

// What will be multiplied next.
struct Coming {
  Lookahead a;
  Lookahead b;
};

template <bool kFromPanel>
HWY_NOINLINE void finish_strips(const Epilogue& to, const Operands& in, Coming& coming) {
  for (int64_t strip = 0; strip < in.strips; ++strip) {
    coming.a.take_turn();
    coming.b.take_turn();
    if (HWY_LIKELY(in.rows == kRowUnit)) {
      finish_rows<kRowUnit, kFromPanel>(to, in, 0, strip);
      continue;
    }
    if (in.rows >= 4) finish_rows<4, kFromPanel>(to, in, 0, strip);
    if (in.rows % 4 >= 2) finish_rows<2, kFromPanel>(to, in, 0, strip);
    if (in.rows % 2 == 1) finish_rows<1, kFromPanel>(to, in, in.rows - 1, strip);
  }
}

using StripKernel = void (*)(const Epilogue&, const Operands&, Coming&);

// The last columns do not fill a strip, so they go through a copy.
void finish_part_of_strip(StripKernel kernel, const Epilogue& to, const Operands& in, int64_t cols) {
  Coming nothing;
  float sums[kRowUnit * kStrip] = {};
  float bias[kStrip] = {};
  if (to.beta != 0) copy_block({sums, kStrip}, {to.addend.data, to.addend.pitch}, in.rows, cols);
  if (to.bias != nullptr) std::copy_n(to.bias, cols, bias);
  kernel({{sums, kStrip}, to.alpha, to.beta, {sums, kStrip}, to.bias == nullptr ? nullptr : bias}, in, nothing);
  copy_block({to.out.data, to.out.pitch}, {sums, kStrip}, in.rows, cols);
}

Cut depth_blocks(int64_t depth) { return even_cut(depth, kDepth, kCacheLineFloats); }

// A whole factor is packed as pack_strips would pack each block of its depth, with all its columns.
float* strips_of(PackedFactor b, Range depth, Range cols) {
  return b.data + depth.first * round_up(b.cols, kColumnUnit) + cols.first * depth.size;
}

void pack_factor(PackedFactor to, const Factor& b, int64_t depth) {
  const Cut depths = depth_blocks(depth);
  const Cut widths{to.cols, kWidth};
  parallel_for(depths.count() * widths.count(), [&](int64_t task, int /*thread*/) {
    const Range block = depths[task / widths.count()];
    const Range cols = widths[task % widths.count()];
    pack_strips(strips_of(to, block, cols), b, block, cols);
  });
}

class PackedProduct {
 public:
  PackedProduct(const TileProduct& product, float* scratch)
      : product_(product),
        rows_(product.tile.rows),
        depths_(depth_blocks(product.depth.size)),
        widths_(even_cut(product.tile.cols.size, kWidth, kStrip)),
        b_copy_(scratch),
        a_copy_(scratch + kDepth * kWidth) {}

  void run() {
    for (int64_t d = 0; d < depths_.count(); ++d) {
      const Block a = prepare_a(d);
      for (int64_t w = 0; w < widths_.count(); ++w) multiply_block(a, prepare_b(d, w), depth_at(d), cols_at(w));
    }
  }

 private:
  Range depth_at(int64_t d) const { return {product_.depth.first + depths_[d].first, depths_[d].size}; }
  Range cols_at(int64_t w) const { return {product_.tile.cols.first + widths_[w].first, widths_[w].size}; }

  // Of x[rows, cols], while the tile's rows are multiplied by `width` columns.
  Lookahead lookahead(const Factor& x, Range rows, Range cols, int64_t width) const {
    const Block block = x.from(rows.first, cols.first);
    const int64_t turns = ceil_div(rows_.size, kRowUnit) * ceil_div(width, kStrip);
    return x.transposed ? Lookahead(block, cols.size, rows.size, turns) : Lookahead(block, rows.size, cols.size, turns);
  }

  // In fp32. For a transposed a, each row of the result is a whole panel.
  Block prepare_a(int64_t d) {
    const Range depth = depth_at(d);
    const Block stored = product_.a.from(rows_.first, depth.first);
    if (!product_.a.transposed && stored.first.is_fp32()) return stored;
    if (d + 1 < depths_.count()) coming_.a = lookahead(product_.a, rows_, depth_at(d + 1), product_.tile.cols.size);
    if (product_.a.transposed) {
      pack_panels(a_copy_, stored, depth.size, rows_.size);
      return {a_copy_, depth.size * kPanelPitch};
    }
    const Block copy{a_copy_, spread_pitch(depth.size)};
    copy_block(copy, stored, rows_.size, depth.size);
    return copy;
  }

  float* prepare_b(int64_t d, int64_t w) {
    if (product_.packed_b.data != nullptr) return strips_of(product_.packed_b, depth_at(d), cols_at(w));
    pack_strips(b_copy_, product_.b, depth_at(d), cols_at(w));
    const int64_t next_w = (w + 1) % widths_.count();
    const int64_t next_d = next_w == 0 ? d + 1 : d;
    if (next_d < depths_.count()) coming_.b = lookahead(product_.b, depth_at(next_d), cols_at(next_w), cols_at(w).size);
    return b_copy_;
  }

  // The first block of the depth brings in the other terms, and later ones add to the output.
  Epilogue epilogue(bool is_first) const {
    const auto strip = [](Block x) { return Strip{x.first.fp32(), x.pitch}; };
    const Strip out = strip(product_.out);
    if (!is_first) return {out, product_.alpha, 1, out, nullptr};
    return {out, product_.alpha, product_.beta, product_.beta != 0 ? strip(product_.addend) : out,
            product_.bias.fp32()};
  }

  void multiply_block(Block a, float* strips, Range depth, Range cols) {
    const bool is_first = depth.first == product_.depth.first;
    const bool is_dense = product_.a.triangle == Triangle::both && product_.b.triangle == Triangle::both;
    const bool in_panels = product_.a.transposed;
    const StripKernel kernel = in_panels ? finish_strips<true> : finish_strips<false>;
    const Epilogue block = epilogue(is_first).from(0, cols.first - product_.tile.cols.first);
    for (int64_t r = 0; r < rows_.size; r += kRowUnit) {
      const Range rows{rows_.first + r, std::min(kRowUnit, rows_.size - r)};
      const Scalars from =
          in_panels ? Scalars{a.row(r / kRowUnit).fp32(), 1, kPanelPitch} : Scalars{a.row(r).fp32(), a.pitch, 1};
      const int64_t width = product_.lower_only ? std::min(cols.size, rows.end() - cols.first) : cols.size;
      // With a triangular factor each strip has a depth of its own.
      const int64_t whole_strips =
          is_dense ? std::min(cols.size / kStrip, ceil_div(std::max<int64_t>(0, width), kStrip)) : 0;
      kernel(block.from(r, 0), {from, strips, rows.size, depth.size, whole_strips}, coming_);
      for (int64_t c = whole_strips * kStrip; c < width; c += kStrip) {
        const Range strip{cols.first + c, std::min(kStrip, cols.size - c)};
        const Range used = product_.nonzero_depth(depth, rows, strip);
        if (used.size == 0 && !is_first) continue;
        const int64_t skipped = used.first - depth.first;
        const Operands in{{from.data + skipped * from.col_stride, from.row_stride, from.col_stride},
                          strips + c * depth.size + skipped * kStrip,
                          rows.size,
                          used.size};
        strip.size == kStrip ? kernel(block.from(r, c), in, coming_)
                             : finish_part_of_strip(kernel, block.from(r, c), in, strip.size);
      }
    }
  }

  const TileProduct& product_;
  Range rows_;
  Cut depths_;
  Cut widths_;
  float* b_copy_;
  float* a_copy_;
  Coming coming_;
};

void multiply_packed(const TileProduct& product, float* scratch) { PackedProduct(product, scratch).run(); }

int64_t packed_product_floats(int64_t rows) {
  return kDepth * kWidth + ceil_div(rows, kRowUnit) * kPanelPitch * spread_pitch(kDepth);
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lathe::cpu {

HWY_EXPORT(multiply_packed);
HWY_EXPORT(pack_factor);
HWY_EXPORT(packed_product_floats);

void multiply_packed(const TileProduct& product, float* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_packed)(product, scratch);
}

void pack_factor(PackedFactor to, const Factor& b, int64_t depth) { HWY_DYNAMIC_DISPATCH(pack_factor)(to, b, depth); }

int64_t packed_product_floats(int64_t rows) { return HWY_DYNAMIC_DISPATCH(packed_product_floats)(rows); }

}  // namespace lathe::cpu
#endif
