// Copies of a matmul's factors, in fp32 and in the order that our kernel reads them. Include after strip.h.

HWY_BEFORE_NAMESPACE();
namespace lathe::cpu::HWY_NAMESPACE {

inline constexpr int64_t kPanelPitch = 8;  // kKernelRows, rounded up so that a panel is filled by whole vectors

// strips[c / kStrip][i][c % kStrip] = b[i, c], with zeros past the last column.
inline void pack_strips(float* strips, const Factor& b, Range depth, Range cols) {
  const MatrixView from = b.from(depth.first, cols.first);
  const auto strip = [&](int64_t c) { return MatrixView{strips + c * depth.size, kStrip}; };
  const int64_t whole = cols.size / kStrip * kStrip;
  if (whole < cols.size) std::fill_n(strip(whole).first.fp32(), kStrip * depth.size, 0.0f);
  if (b.transposed) {
    for (int64_t c = 0; c < cols.size; c += kStrip) {
      transpose_matrix(strip(c), from.from(c, 0), std::min(kStrip, cols.size - c), depth.size);
    }
    return;
  }
  const int64_t quick = from.first.is_fp32() ? whole : 0;
  // Eight rows at a time: the strips may lie a power of two apart, and would otherwise evict each other.
  for (int64_t top = 0; top < depth.size; top += 8) {
    const int64_t count = std::min<int64_t>(8, depth.size - top);
    for (int64_t c = 0; c < quick; c += kStrip) {
      float* const to = strips + c * depth.size + top * kStrip;
      for (int64_t i = 0; i < count; ++i) {
        const float* const source = from.first.fp32() + (top + i) * from.pitch + c;
        store(to, i * kStrip, hn::LoadU(kFloats, source));
        store(to, i * kStrip + kLanes, hn::LoadU(kFloats, source + kLanes));
      }
    }
  }
  for (int64_t c = quick; c < cols.size; c += kStrip)
    copy_matrix(strip(c), from.from(0, c), depth.size, std::min(kStrip, cols.size - c));
}

// panels[r / kKernelRows][i][r % kKernelRows] = a[r, i], for an a that is stored transposed.
inline void pack_panels(float* panels, MatrixView from, int64_t depth, int64_t rows) {
  constexpr int64_t kBand = 8;
  constexpr int64_t kWidenedPitch = round_up(kTileRows, kKernelRows);
  const hn::CappedTag<float, kPanelPitch> part;
  float widened[kBand * kWidenedPitch];
  for (int64_t top = 0; top < depth; top += kBand) {
    const int64_t count = std::min(kBand, depth - top);
    MatrixView band = from.from(top, 0);
    if (!band.first.is_fp32()) {
      copy_matrix({widened, kWidenedPitch}, band, count, rows);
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
