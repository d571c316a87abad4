#include "runtime/cpu/matmul/tiling.h"

#include <algorithm>

#include "runtime/base/integer.h"
#include "runtime/cpu/scratch.h"

namespace lathe::cpu {
namespace {

// Large tiles read their inputs less often, and many tiles keep many cores busy. A product is cut until it has
// kWantedTasks tasks, or until further cuts would cost more than a few percent.
constexpr int64_t kWantedTasks = 16;
constexpr int64_t kLeastDepth = 512;
constexpr int64_t kSmallSide = 128;
constexpr int64_t kSymmetricTile = 192;
constexpr int64_t kLeastRows = 48;

Cut cut(int64_t length, int64_t limit) { return even_cut(length, limit, kCacheLineFloats); }

Tiling with_smaller_tiles(Tiling tiling, int64_t wanted_tasks) {
  while (tiling.tile_count() * tiling.depth.count() < wanted_tasks &&
         std::max(tiling.rows.step, tiling.cols.step) > kSmallSide) {
    Cut& longer = tiling.rows.step > tiling.cols.step ? tiling.rows : tiling.cols;
    longer.step = round_up(longer.step / 2, kCacheLineFloats);
  }
  return tiling;
}

// A piece of the depth costs a sum over the output. That pays if even the least tiles are too few. It pays sooner for
// a weight's gradient, a' b over many tokens, where smaller tiles would copy the long factors again and again.
Cut packed_depth(const ProductShape& shape) {
  const auto tiles = [&](int64_t rows, int64_t cols) { return ceil_div(shape.m, rows) * ceil_div(shape.n, cols); };
  const auto pieces = [&](int64_t tile_count, int64_t least_depth) {
    return std::min(ceil_div(kWantedTasks, tile_count), shape.k / least_depth);
  };
  const int64_t large_tiles = tiles(kTileRows, kTileCols);
  const int64_t long_depth = kLeastDepth * (shape.a_transposed ? std::min<int64_t>(large_tiles, 2) : 4);
  const int64_t count =
      std::max({int64_t{1}, pieces(tiles(kLeastRows, kSmallSide), kLeastDepth), pieces(large_tiles, long_depth)});
  return {shape.k, round_up(ceil_div(shape.k, count), kCacheLineFloats)};
}

bool halve(Cut& side, int64_t least, int64_t unit) {
  if (side.step < least + least / 2) return false;
  side = even_cut(side.length, round_up(side.step / 2, unit), unit);
  return true;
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

// A core may be slower than the others, or shared. Several tasks for each thread keep the wait for the last one short.
Tiling plan_packed_tiling(const ProductShape& shape, int threads) {
  constexpr int64_t kMostRows = round_up(kTileRows, kRowUnit);
  constexpr int64_t kMostShared = 4 << 20;
  const auto& [m, n, k, batch, a_transposed, symmetric] = shape;
  if (symmetric) {
    const Cut side = cut(m, batch >= 2 * threads ? kTileCols : kSymmetricTile);
    return {side, side, {k, k}, true};
  }

  Tiling tiling{even_cut(m, kMostRows, kRowUnit), even_cut(n, kTileCols, kColumnUnit), packed_depth(shape), false};
  const auto has_tasks = [&](int64_t each) {
    return threads == 1 || batch * tiling.tile_count() * tiling.depth.count() >= each * threads;
  };
  tiling.shares_b = batch == 1 && tiling.depth.count() == 1 && k * n <= kMostShared &&
                    m > (a_transposed ? 2 * kLeastRows : kMostRows);
  if (tiling.shares_b) {  // thin tiles then cost nothing
    tiling.rows = even_cut(m, 4 * kLeastRows, kRowUnit);
    while (!has_tasks(16) &&
           (halve(tiling.rows, kLeastRows, kRowUnit) || halve(tiling.cols, kSmallSide, kColumnUnit))) {
    }
    return tiling;
  }
  // Each tile packs its own b, and a transposed a.
  while (!has_tasks(a_transposed ? 4 : 8)) {
    const bool cuts_rows = tiling.rows.step > (a_transposed ? 1 : 4) * tiling.cols.step;
    if (!(cuts_rows && halve(tiling.rows, 2 * kLeastRows, kRowUnit)) &&
        !halve(tiling.cols, kSmallSide / 2, kColumnUnit) && !halve(tiling.rows, 2 * kLeastRows, kRowUnit)) {
      break;
    }
  }
  return tiling;
}

}  // namespace lathe::cpu
