// Copies of a matmul's factors, in the order that our kernel reads them. Include after strip.h.
//
// The kernel reads words: an fp32, or for a factor `in_pairs` two bf16 that are neighbours along the depth.

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

inline constexpr int64_t kDepth = 384;     // in words
inline constexpr int64_t kPanelPitch = 8;  // kKernelRows, rounded up so that a panel is filled by whole vectors
inline constexpr int64_t kBand = 8;        // words of the depth that are packed together

// Copies x's stored [rows, depth] as words.
inline void words_of_rows(MatrixView to, const Factor& x, MatrixView from, int64_t rows, int64_t depth) {
  if (!x.in_pairs) return copy_matrix(to, from, rows, depth);
  for (int64_t r = 0; r < rows; ++r) {
    to.row(r).set(x.words(depth) - 1, 0);
    std::memcpy(to.row(r).fp32(), from.row(r).bytes(), depth * sizeof(BFloat16));
  }
}

// Copies x's stored [depth, cols] as words.
inline void words_of_columns(MatrixView to, const Factor& x, MatrixView from, int64_t depth, int64_t cols) {
  if (!x.in_pairs) return copy_matrix(to, from, depth, cols);
  for (int64_t i = 0; i < depth; i += 2) {
    const Values first(from.row(i));
    const Values second = i + 1 < depth ? from.row(i + 1) : Values();
    float* const words = to.row(i / 2).fp32();
    for_lanes(cols, [&](Lanes at) LATHE_LANES {
      const Floats low = hn::BitCast(kFloats, hn::ShiftRight<16>(hn::BitCast(kWords, at.read(first))));
      at.write(words, second ? hn::Or(low, at.read(second)) : low);
    });
  }
}

// strips[c / kStrip][i][c % kStrip] = word i of b's column c, with zeros past the last column.
inline void pack_strips(float* strips, const Factor& b, Range depth, Range cols) {
  const MatrixView from = b.from(depth.first, cols.first);
  const int64_t words = b.words(depth.size);
  const auto strip = [&](int64_t c) { return MatrixView{strips + c * words, kStrip}; };
  const int64_t whole = cols.size / kStrip * kStrip;
  if (whole < cols.size) std::fill_n(strip(whole).first.fp32(), kStrip * words, 0.0f);
  if (b.transposed) {
    float paired[kStrip * kDepth];
    for (int64_t c = 0; c < cols.size; c += kStrip) {
      const int64_t count = std::min(kStrip, cols.size - c);
      if (b.in_pairs) words_of_rows({paired, kDepth}, b, from.from(c, 0), count, depth.size);
      transpose_matrix(strip(c), b.in_pairs ? MatrixView{paired, kDepth} : from.from(c, 0), count, words);
    }
    return;
  }
  const int64_t quick = from.first.is_fp32() ? whole : 0;
  // In bands: the strips may lie a power of two apart, and would otherwise evict each other.
  for (int64_t top = 0; top < depth.size; top += b.elements(kBand)) {
    const int64_t count = std::min(b.elements(kBand), depth.size - top);
    for (int64_t c = 0; c < quick; c += kStrip) {
      float* const to = strips + c * words + top * kStrip;
      for (int64_t i = 0; i < count; ++i) {
        const float* const source = from.first.fp32() + (top + i) * from.pitch + c;
        store(to, i * kStrip, hn::LoadU(kFloats, source));
        store(to, i * kStrip + kLanes, hn::LoadU(kFloats, source + kLanes));
      }
    }
    for (int64_t c = quick; c < cols.size; c += kStrip)
      words_of_columns(strip(c).from(b.words(top), 0), b, from.from(top, c), count, std::min(kStrip, cols.size - c));
  }
}

// panels[r / kKernelRows][i][r % kKernelRows] = word i of a's row r, for an a that is stored transposed.
inline void pack_panels(float* panels, const Factor& a, MatrixView from, int64_t elements, int64_t rows) {
  constexpr int64_t kWidenedPitch = round_up(kTileRows, kKernelRows);
  const hn::CappedTag<float, kPanelPitch> part;
  const int64_t depth = a.words(elements);
  float widened[kBand * kWidenedPitch];
  for (int64_t top = 0; top < depth; top += kBand) {
    const int64_t count = std::min(kBand, depth - top);
    MatrixView band = from.from(a.elements(top), 0);
    if (!band.first.is_fp32()) {
      words_of_columns({widened, kWidenedPitch}, a, band, std::min(a.elements(kBand), elements - a.elements(top)),
                       rows);
      band = {widened, kWidenedPitch};
    }
    for (int64_t r = 0; r < rows; r += kKernelRows) {
      float* to = panels + (r / kKernelRows * depth + top) * kPanelPitch;
      const float* source = band.first.fp32() + r;
      if (HWY_UNLIKELY(r + kPanelPitch > rows || count < kBand)) {
        for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 6
          for (int64_t j = 0; j < kKernelRows; ++j)
            to[i * kPanelPitch + j] = r + j < rows ? source[i * band.pitch + j] : 0;
        }
        continue;
      }
#pragma GCC unroll 8
      for (int64_t i = 0; i < kBand; ++i, source += band.pitch, to += kPanelPitch) {
        for (size_t j = 0; j < kPanelPitch; j += hn::MaxLanes(part))
          hn::StoreU(hn::LoadU(part, source + j), part, to + j);
      }
    }
  }
}

}  // namespace lathe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
