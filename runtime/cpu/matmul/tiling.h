// How a matrix product is cut into tasks. Whatever changes its bits is a function of the product's own shape alone:
// never of the thread count, nor of the batch that it is part of. For a library that is the whole cut; for our own
// kernel it is only the cut of the depth.
#pragma once

#include <cstdint>

namespace lathe::cpu {

// No tile is larger.
inline constexpr int64_t kTileRows = 512;
inline constexpr int64_t kTileCols = 384;
// Our kernel takes 6 rows and at most this many columns at a time.
inline constexpr int64_t kRowUnit = 6;
inline constexpr int64_t kColumnUnit = 32;

struct Range {
  int64_t first;
  int64_t size;

  int64_t end() const { return first + size; }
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
  bool shares_b = false;  // b is packed once, before any tile, and not by each

  int64_t tile_count() const;
  Tile tile(int64_t index) const;
};

// The fewest near-equal pieces of at most `limit`. Their step is a multiple of `unit`, which must divide `limit`.
Cut even_cut(int64_t length, int64_t limit, int64_t unit);

Tiling plan_tiling(int64_t m, int64_t n, int64_t k, bool symmetric);
// For one of `groups` products that the threads work on together. Its depth stays whole.
Tiling plan_group_tiling(int64_t m, int64_t n, int64_t k, int64_t groups);

struct ProductShape {
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t batch;
  bool a_transposed;  // as stored, so that our kernel must copy it
  bool symmetric;
};

// For our own kernel.
Tiling plan_packed_tiling(const ProductShape& shape, int threads);

}  // namespace lathe::cpu
