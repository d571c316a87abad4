// Fragments: small matrices that are spread over a warp's registers, and their matmuls on the tensor cores.
//
// A fragment has 16 M rows. With g = lane / 4 and t = lane % 4, a lane holds rows g, g + 8, g + 16, ..., and columns 2t
// and 2t + 1 of every 8. So a row lies in four neighbouring lanes. `lane_row` numbers a lane's 2 M rows.
#pragma once

#include <cstdint>

#include "runtime/cuda/vector.cuh"
#include "runtime/cuda/warp.cuh"

namespace lathe::cuda {

inline constexpr int kLanesPerRow = 4;

// A row of a shared tile. The padding spreads the eight rows that load_tiles reads together over all banks.
template <int D>
using SharedRow = BFloat16[D + 8];

__device__ inline int fragment_row(int lane_row) { return lane_row * 8 + lane_index() / kLanesPerRow; }
__device__ inline int first_own_col() { return lane_index() % kLanesPerRow * 2; }

// An fp32 fragment: the result of a matmul.
template <int M, int Cols>
struct Sums {
  float tiles[M][Cols / 8][4] = {};

  // Calls visit(element, lane_row, col) for this lane's elements.
  template <class Visit>
  __device__ void for_each(Visit visit) {
    LATHE_UNROLL
    for (int lane_row = 0; lane_row < 2 * M; ++lane_row) {
      LATHE_UNROLL
      for (int i = 0; i < Cols / 4; ++i) {
        visit(tiles[lane_row / 2][i / 2][lane_row % 2 * 2 + i % 2], lane_row, i / 2 * 8 + first_own_col() + i % 2);
      }
    }
  }

  // Element by element.
  __device__ void multiply_by(const Sums& other) {
    LATHE_UNROLL
    for (int tile = 0; tile < M * Cols / 8; ++tile) {
      LATHE_UNROLL
      for (int i = 0; i < 4; ++i) tiles[tile % M][tile / M][i] *= other.tiles[tile % M][tile / M][i];
    }
  }

  // This lane's two elements of columns 8 tile to 8 tile + 7, as bf16.
  __device__ uint32_t rounded_pair(int lane_row, int tile) const {
    const float* pair = &tiles[lane_row / 2][tile][lane_row % 2 * 2];
    return pack_bf16(pair[0], pair[1]);
  }

  // Writes rows first, first + 1, ... of a matrix in global memory that has `rows` rows.
  __device__ void write(BFloat16* matrix, int64_t stride, int first, int rows) const {
    LATHE_UNROLL
    for (int lane_row = 0; lane_row < 2 * M; ++lane_row) {
      const int row = first + fragment_row(lane_row);
      if (row >= rows) continue;
      auto* pairs = reinterpret_cast<uint32_t*>(matrix + row * stride + first_own_col());
      LATHE_UNROLL
      for (int tile = 0; tile < Cols / 8; ++tile, pairs += 4) *pairs = rounded_pair(lane_row, tile);
    }
  }
};

// A bf16 fragment: the left factor of a matmul. Lanes hold the same elements as in Sums, so one matmul's result feeds
// the next without leaving the registers.
template <int M, int Cols>
struct Factor {
  uint32_t tiles[M][Cols / 16][4];

  __device__ explicit Factor(const Sums<M, Cols>& sums) {
    fill([&](int lane_row, int tile) { return sums.rounded_pair(lane_row, tile); });
  }

  // Reads rows first, first + 1, ... of a matrix in global memory, with zeros past its `rows` rows.
  __device__ Factor(const BFloat16* matrix, int64_t stride, int first, int rows) {
    fill([&](int lane_row, int tile) {
      const int row = first + fragment_row(lane_row);
      const int col = tile * 8 + first_own_col();
      return row < rows ? *reinterpret_cast<const uint32_t*>(matrix + row * stride + col) : 0U;
    });
  }

 private:
  template <class PairAt>
  __device__ void fill(PairAt pair_at) {
    LATHE_UNROLL
    for (int lane_row = 0; lane_row < 2 * M; ++lane_row) {
      LATHE_UNROLL
      for (int tile = 0; tile < Cols / 8; ++tile) {
        tiles[lane_row / 2][tile / 2][tile % 2 * 2 + lane_row % 2] = pair_at(lane_row, tile);
      }
    }
  }
};

// c += a b, where load(k, n, registers) fetches the 16 x 16 tile (k, n) of b. Each such tile serves all M tiles of a.
template <int M, int Depth, int Cols, class Load>
__device__ void add_tile_matmuls(Sums<M, Cols>& c, const Factor<M, Depth>& a, Load load) {
  LATHE_UNROLL
  for (int k = 0; k < Depth / 16; ++k) {
    LATHE_UNROLL
    for (int n = 0; n < Cols / 16; ++n) {
      uint32_t b[4];
      load(k, n, b);
      LATHE_UNROLL
      for (int m = 0; m < M; ++m) {
        mma(c.tiles[m][2 * n], a.tiles[m][k], b[0], b[1]);
        mma(c.tiles[m][2 * n + 1], a.tiles[m][k], b[2], b[3]);
      }
    }
  }
}

// c += a b, for b [Depth, D] in shared memory.
template <int M, int Depth, int D>
__device__ void add_matmul(Sums<M, D>& c, const Factor<M, Depth>& a, const SharedRow<D>* b) {
  const int lane = lane_index();
  add_tile_matmuls(c, a, [&](int k, int n, uint32_t(&registers)[4]) {
    load_tiles_transposed(registers, &b[16 * k + lane % 16][16 * n + lane / 16 * 8]);
  });
}

// a b', for b [Cols, D] in shared memory.
template <int Cols, int M, int D>
__device__ Sums<M, Cols> matmul_transposed(const Factor<M, D>& a, const SharedRow<D>* b) {
  const int lane = lane_index();
  Sums<M, Cols> c;
  add_tile_matmuls(c, a, [&](int k, int n, uint32_t(&registers)[4]) {
    load_tiles(registers, &b[16 * n + lane % 8 + lane / 16 * 8][16 * k + lane / 8 % 2 * 8]);
  });
  return c;
}

}  // namespace lathe::cuda
