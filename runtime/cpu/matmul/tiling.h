// How a matmul is cut into tasks. A cut that affects the bits depends only on the matmul's shape, never on the thread
// count or the batch. With a library every cut affects the bits; with our own kernel only the depth's cut does.
#pragma once

#include <cstdint>

namespace lathe::cpu {

// No tile is larger.
inline constexpr int64_t kTileRows = 512;
inline constexpr int64_t kTileCols = 384;
// Our kernel takes 6 rows at a time, and columns in strips of at most this many.
inline constexpr int64_t kKernelRows = 6;
inline constexpr int64_t kKernelCols = 32;

struct Range {
  int64_t first;
  int64_t size;

  int64_t end() const { return first + size; }
};

// [0, length) in chunks of `step`; the last may be shorter.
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

// The cuts of out[m, n] = a[m, k] b[k, n].
struct Tiling {
  Cut rows;
  Cut cols;
  Cut depth;              // cut only if the output makes too few tasks; the chunks' sums are added in order
  bool symmetric;         // only the tiles on and below the diagonal exist
  bool shares_b = false;  // b is packed once for all tiles, and not once by each

  int64_t tile_count() const;
  Tile tile(int64_t index) const;
};

// The fewest near-equal chunks of at most `limit`. Their step is a multiple of `alignment`, which must divide `limit`.
Cut even_cut(int64_t length, int64_t limit, int64_t alignment);

Tiling plan_tiling(int64_t m, int64_t n, int64_t k, bool symmetric);
// With a library, for one of several matmuls that the threads work on together. The depth is not cut. Their number has
// no say, so an expert gets the same bits however many others share its rank.
Tiling plan_group_tiling(int64_t m, int64_t n, int64_t k);

struct MatmulShape {
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t batch;
  bool a_transposed;  // as stored, so that our kernel must copy it
  bool symmetric;
  bool is_in_group = false;  // one of `batch` matmuls of different sizes, whose depths are not cut
};

// For our own kernel.
Tiling plan_packed_tiling(const MatmulShape& shape, int threads);

}  // namespace lathe::cpu
