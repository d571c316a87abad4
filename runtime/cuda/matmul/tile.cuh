// One thread block's 128 x 128 tile of a bf16 matmul, on the tensor cores. The operands pass through shared memory
// in slabs 64 deep; the next slab is copied while this one is multiplied. Each of the 8 warps sums 64 x 32 of the tile.
#pragma once

#include <cstdint>

#include "runtime/cuda/fragments.cuh"

namespace lathe::cuda {

inline constexpr int kTileSide = 128;
inline constexpr int kSlabDepth = 64;
inline constexpr int kWarpRows = 64;
inline constexpr int kWarpCols = 32;

// An operand's contiguous dimension: the one that the matmul sums over (depth), or the one that it keeps (side).
enum class Along : uint8_t { depth, side };

// An operand from the tile's corner on. It is read 16 bytes at a time, so the address, the pitch and the extent along
// its rows must be multiples of that. Beyond `side` and `depth` it reads as zero.
template <Along Rows>
struct TileOperand {
  static constexpr int kStoredRows = Rows == Along::depth ? kTileSide : kSlabDepth;
  static constexpr int kStoredCols = Rows == Along::depth ? kSlabDepth : kTileSide;
  using Slab = SharedRow<kStoredCols>[kStoredRows];

  const BFloat16* corner;
  int64_t pitch;
  int side;
  int depth;

  __device__ void start_copy(Slab& slab, int first_depth) const {
    constexpr int kPerRow = kStoredCols / kVectorWidth<BFloat16>;
    const int first_row = block_thread() / kPerRow;
    const int col = block_thread() % kPerRow * kVectorWidth<BFloat16>;
    LATHE_UNROLL
    for (int pass = 0; pass < kStoredRows * kPerRow / kBlockThreads; ++pass) {
      const int row = first_row + pass * (kBlockThreads / kPerRow);
      const int at_side = Rows == Along::depth ? row : col;
      const int at_depth = first_depth + (Rows == Along::depth ? col : row);
      const bool valid = at_side < side && at_depth < depth;
      const int64_t offset = Rows == Along::depth ? at_side * pitch + at_depth : at_depth * pitch + at_side;
      copy_async(&slab[row][col], valid ? corner + offset : corner, valid);
    }
  }

  // Loads 16 x 16 elements as four 8 x 8 quarters. mma wants a's quarters side first, and b's depth first.
  template <Along First>
  __device__ static void load(uint32_t (&quarters)[4], const Slab& slab, int first_side, int first_depth) {
    const int lane = lane_index();
    const int at_side = first_side + (First == Along::side ? lane / 8 % 2 : lane / 16) * 8;
    const int at_depth = first_depth + (First == Along::side ? lane / 16 : lane / 8 % 2) * 8;
    if constexpr (Rows == Along::depth) {
      load_tiles(quarters, &slab[at_side + lane % 8][at_depth]);
    } else {
      load_tiles_transposed(quarters, &slab[at_depth + lane % 8][at_side]);
    }
  }
};

// The launch's dynamic shared memory.
template <Along A, Along B>
struct TileSlabs {
  typename TileOperand<A>::Slab a[2];
  typename TileOperand<B>::Slab b[2];
};

using WarpSums = Sums<kWarpRows / 16, kWarpCols>;

__device__ inline int warp_top() { return warp_index() / (kTileSide / kWarpCols) * kWarpRows; }
__device__ inline int warp_left() { return warp_index() % (kTileSide / kWarpCols) * kWarpCols; }

template <Along A, Along B>
__device__ void add_slab_matmul(WarpSums& sums, const TileSlabs<A, B>& slabs, int stage) {
  LATHE_UNROLL
  for (int k = 0; k < kSlabDepth; k += 16) {
    uint32_t b[kWarpCols / 16][4];
    LATHE_UNROLL
    for (int n = 0; n < kWarpCols / 16; ++n) {
      TileOperand<B>::template load<Along::depth>(b[n], slabs.b[stage], warp_left() + 16 * n, k);
    }
    LATHE_UNROLL
    for (int m = 0; m < kWarpRows / 16; ++m) {
      uint32_t a[4];
      TileOperand<A>::template load<Along::side>(a, slabs.a[stage], warp_top() + 16 * m, k);
      LATHE_UNROLL
      for (int n = 0; n < kWarpCols / 8; ++n) mma(sums.tiles[m][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
    }
  }
}

// Calls visit(pair, at) for each two neighbouring sums of this thread that lie within out [rows, cols].
template <class T, class Visit>
__device__ void for_each_pair(WarpSums& sums, T* out, int64_t pitch, int rows, int cols, Visit visit) {
  LATHE_UNROLL
  for (int lane_row = 0; lane_row < kWarpRows / 8; ++lane_row) {
    const int row = warp_top() + fragment_row(lane_row);
    LATHE_UNROLL
    for (int n = 0; n < kWarpCols / 8; ++n) {
      const int col = warp_left() + 8 * n + first_own_col();
      if (row < rows && col < cols) visit(&sums.tiles[lane_row / 2][n][lane_row % 2 * 2], out + row * pitch + col);
    }
  }
}

struct ReadPair {
  __device__ void operator()(float* pair, const float* from) const {
    const float2 both = *reinterpret_cast<const float2*>(from);
    pair[0] = both.x;
    pair[1] = both.y;
  }
  __device__ void operator()(float* pair, const BFloat16* from) const {
    const uint32_t both = *reinterpret_cast<const uint32_t*>(from);
    pair[0] = first_bf16(both);
    pair[1] = second_bf16(both);
  }
};

struct WritePair {
  __device__ void operator()(const float* pair, float* to) const { store_whole(to, float2{pair[0], pair[1]}); }
  __device__ void operator()(const float* pair, BFloat16* to) const { store_whole(to, pack_bf16(pair[0], pair[1])); }
};

// out[:a.side, :b.side] = a b, or += with `accumulate`, as far as the tile reaches. b.side is even.
template <Along A, Along B, class T>
__device__ void multiply_tile(T* out, int64_t out_pitch, TileOperand<A> a, TileOperand<B> b, bool accumulate) {
  TileSlabs<A, B>& slabs = *dynamic_shared<TileSlabs<A, B>>();
  const auto start_copies = [&](int stage, int first_depth) {
    if (first_depth >= a.depth) return;
    a.start_copy(slabs.a[stage], first_depth);
    b.start_copy(slabs.b[stage], first_depth);
  };
  WarpSums sums;
  start_copies(0, 0);
  if (accumulate)
    for_each_pair(sums, out, out_pitch, a.side, b.side, ReadPair{});  // while the first slab is on its way
  for (int depth = 0, stage = 0; depth < a.depth; depth += kSlabDepth, stage ^= 1) {
    wait_for_copies();
    __syncthreads();  // this slab has arrived, and all warps have left the other one
    start_copies(stage ^ 1, depth + kSlabDepth);
    add_slab_matmul(sums, slabs, stage);
  }
  for_each_pair(sums, out, out_pitch, a.side, b.side, WritePair{});
}

}  // namespace lathe::cuda
