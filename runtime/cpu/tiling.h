// How a matrix product is cut into tasks. A library gives other bits for another cut, so the cut is a function of
// the product's own shape alone: never of the thread count, nor of the batch that it is part of.
#pragma once

#include <cstdint>

namespace lathe::cpu {

// No tile is larger.
inline constexpr int64_t kTileRows = 512;
inline constexpr int64_t kTileCols = 384;

struct Range {
  int64_t first;
  int64_t size;
};

// [0, length) in pieces of `step`; the last may be shorter.
struct Cut {
  int64_t length;
  int64_t step;

  int64_t count() const;
  Range operator[](int64_t index) const;
};

struct Tile {
  Range rows;
  Range cols;
};

// Of out[m, n] = a[m, k] b[k, n].
struct Tiling {
  Cut rows;
  Cut cols;
  Cut depth;       // more than one piece where the output alone makes too few tasks; their sums are added in order
  bool symmetric;  // only the tiles on and below the diagonal exist

  int64_t tile_count() const;
  Tile tile(int64_t index) const;
};

// The fewest near-equal pieces of at most `limit`. Their step is a multiple of `unit`, which must divide `limit`.
Cut even_cut(int64_t length, int64_t limit, int64_t unit);

Tiling plan_tiling(int64_t m, int64_t n, int64_t k, bool symmetric);
// For one of `groups` products that the threads work on together. Its depth stays whole.
Tiling plan_group_tiling(int64_t m, int64_t n, int64_t k, int64_t groups);

}  // namespace lathe::cpu
