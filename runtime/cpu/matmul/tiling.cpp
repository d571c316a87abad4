#include "runtime/cpu/matmul/tiling.h"

#include <algorithm>

#include "runtime/base/integer.h"
#include "runtime/cpu/scratch.h"

namespace lathe::cpu {
namespace {

// Large tiles read their inputs less often, and many tiles keep many cores busy. A matmul is cut until it has
// kWantedTasks tasks, or until further cuts would cost more than a few percent.
constexpr int64_t kWantedTasks = 16;
constexpr int64_t kWantedGroupTasks = 2;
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

// Each extra chunk of the depth costs a sum over the output. That pays when even the smallest tiles make too few tasks.
// It pays sooner for a weight's gradient (a' b over many tokens), where every tile copies the long factors.
Cut packed_depth(const MatmulShape& shape) {
  const auto tiles = [&](int64_t rows, int64_t cols) { return ceil_div(shape.m, rows) * ceil_div(shape.n, cols); };
  const auto chunks = [&](int64_t tile_count, int64_t least_depth) {
    return std::min(ceil_div(kWantedTasks, tile_count), shape.k / least_depth);
  };
  const int64_t large_tiles = tiles(kTileRows, kTileCols);
  const int64_t long_depth = kLeastDepth * (shape.a_transposed ? std::min<int64_t>(large_tiles, 2) : 4);
  const int64_t count =
      std::max({int64_t{1}, chunks(tiles(kLeastRows, kSmallSide), kLeastDepth), chunks(large_tiles, long_depth)});
  return {shape.k, round_up(ceil_div(shape.k, count), kCacheLineFloats)};
}

bool halve(Cut& side, int64_t least, int64_t alignment) {
  if (side.step < least + least / 2) return false;
  side = even_cut(side.length, round_up(side.step / 2, alignment), alignment);
  return true;
}

}  // namespace

int64_t Cut::count() const { return ceil_div(length, step); }
Range Cut::operator[](int64_t index) const { return {index * step, std::min(step, length - index * step)}; }

Cut even_cut(int64_t length, int64_t limit, int64_t alignment) {
  return {length, round_up(ceil_div(length, ceil_div(length, limit)), alignment)};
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
  // Neighbouring tasks read the same part of the larger input, so that part comes from memory only once.
  if (rows.length >= cols.length) return {rows[index / cols.count()], cols[index % cols.count()]};
  return {rows[index % rows.count()], cols[index / rows.count()]};
}

Tiling plan_tiling(int64_t m, int64_t n, int64_t k, bool symmetric) {
  if (symmetric) return {cut(m, kSymmetricTile), cut(n, kSymmetricTile), {k, k}, true};

  Tiling tiling{cut(m, kTileRows), cut(n, kTileCols), {k, k}, false};
  const int64_t chunks = std::min(ceil_div(kWantedTasks, tiling.tile_count()), k / kLeastDepth);
  if (chunks > 1) tiling.depth.step = round_up(ceil_div(k, chunks), kCacheLineFloats);
  return with_smaller_tiles(tiling, kWantedTasks);
}

Tiling plan_group_tiling(int64_t m, int64_t n, int64_t k) {
  return with_smaller_tiles({cut(m, kTileRows), cut(n, kTileCols), {k, k}, false}, kWantedGroupTasks);
}

// A core may be slower than the others, or shared. Several tasks for each thread keep the wait for the last one short.
Tiling plan_packed_tiling(const MatmulShape& shape, int threads) {
  constexpr int64_t kMostRows = round_up(kTileRows, kKernelRows);
  constexpr int64_t kMostShared = 4 << 20;
  const auto& [m, n, k, batch, a_transposed, symmetric, is_in_group] = shape;
  if (symmetric) {
    const Cut side = cut(m, batch >= 2 * threads ? kTileCols : kSymmetricTile);
    return {side, side, {k, k}, true};
  }

  constexpr int64_t kLeastCols = 2 * kKernelCols;
  Tiling tiling{even_cut(m, kMostRows, kKernelRows), even_cut(n, kTileCols, kLeastCols),
                is_in_group ? Cut{k, k} : packed_depth(shape), false};
  const auto has_tasks = [&](int64_t each) {
    return threads == 1 || batch * tiling.tile_count() * tiling.depth.count() >= each * threads;
  };
  tiling.shares_b = batch == 1 && tiling.depth.count() == 1 && k * n <= kMostShared &&
                    m > (a_transposed ? 2 * kLeastRows : kMostRows);
  if (tiling.shares_b) {  // thin tiles then cost nothing
    tiling.rows = even_cut(m, 4 * kLeastRows, kKernelRows);
    while (!has_tasks(16) &&
           (halve(tiling.rows, kLeastRows, kKernelRows) || halve(tiling.cols, kLeastCols, kLeastCols))) {
    }
    return tiling;
  }
  // Each tile packs its own b, and a transposed a.
  while (!has_tasks(a_transposed ? 4 : 8)) {
    const bool cuts_rows = tiling.rows.step > (a_transposed ? 1 : 4) * tiling.cols.step;
    if (!(cuts_rows && halve(tiling.rows, 2 * kLeastRows, kKernelRows)) &&
        !halve(tiling.cols, kLeastCols, kLeastCols) && !halve(tiling.rows, kLeastRows, kKernelRows)) {
      break;
    }
  }
  return tiling;
}

}  // namespace lathe::cpu
