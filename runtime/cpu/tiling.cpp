#include "runtime/cpu/tiling.h"

#include <algorithm>

#include "runtime/cpu/scratch.h"
#include "runtime/integer.h"

namespace lathe::cpu {
namespace {

// Large tiles read their inputs less often, and many tiles keep many cores busy. A product is cut until it has
// kWantedTasks tasks, or until further cuts would cost more than a few percent.
constexpr int64_t kWantedTasks = 16;
constexpr int64_t kLeastDepth = 512;
constexpr int64_t kSmallSide = 128;
constexpr int64_t kSymmetricTile = 192;

Cut cut(int64_t length, int64_t limit) { return even_cut(length, limit, kCacheLineFloats); }

Tiling with_smaller_tiles(Tiling tiling, int64_t wanted_tasks) {
  while (tiling.tile_count() * tiling.depth.count() < wanted_tasks &&
         std::max(tiling.rows.step, tiling.cols.step) > kSmallSide) {
    Cut& longer = tiling.rows.step > tiling.cols.step ? tiling.rows : tiling.cols;
    longer.step = round_up(longer.step / 2, kCacheLineFloats);
  }
  return tiling;
}

}  // namespace

int64_t Cut::count() const { return ceil_div(length, step); }
Range Cut::operator[](int64_t index) const { return {index * step, std::min(step, length - index * step)}; }

Cut even_cut(int64_t length, int64_t limit, int64_t unit) {
  return {length, round_up(ceil_div(length, ceil_div(length, limit)), unit)};
}

int64_t Tiling::tile_count() const {
  return symmetric ? rows.count() * (rows.count() + 1) / 2 : rows.count() * cols.count();
}

Tile Tiling::tile(int64_t index) const {
  if (symmetric) {
    int64_t row = 0;
    while (index > row) index -= ++row;
    return {rows[row], cols[index]};
  }
  // Neighbouring tasks share their piece of the larger input, which then comes from memory only once.
  if (rows.length >= cols.length) return {rows[index / cols.count()], cols[index % cols.count()]};
  return {rows[index % rows.count()], cols[index / rows.count()]};
}

Tiling plan_tiling(int64_t m, int64_t n, int64_t k, bool symmetric) {
  if (symmetric) return {cut(m, kSymmetricTile), cut(n, kSymmetricTile), {k, k}, true};

  Tiling tiling{cut(m, kTileRows), cut(n, kTileCols), {k, k}, false};
  const int64_t pieces = std::min(ceil_div(kWantedTasks, tiling.tile_count()), k / kLeastDepth);
  if (pieces > 1) tiling.depth.step = round_up(ceil_div(k, pieces), kCacheLineFloats);
  return with_smaller_tiles(tiling, kWantedTasks);
}

Tiling plan_group_tiling(int64_t m, int64_t n, int64_t k, int64_t groups) {
  return with_smaller_tiles({cut(m, kTileRows), cut(n, kTileCols), {k, k}, false}, ceil_div(kWantedTasks, groups));
}

}  // namespace lathe::cpu
