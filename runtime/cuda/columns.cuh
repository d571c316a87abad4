// Reductions down the columns of a tall matrix. A thread block takes a chunk of rows and a strip of columns. Each
// thread reduces every eighth row of N columns, and then the eight results are combined in order.
#pragma once

#include <cstdint>

#include "runtime/cuda/vector.cuh"
#include "runtime/cuda/warp.cuh"

namespace lathe::cuda {

inline constexpr int64_t kChunkRows = 256;

inline dim3 column_block() { return {kWarpSize, kBlockWarps}; }

// For `matrices` matrices of rows x cols.
template <int N>
dim3 column_grid(int64_t matrices, int64_t rows, int64_t cols) {
  return grid_of(matrices * ceil_div(rows, kChunkRows) * ceil_div(cols, int64_t{kWarpSize} * N));
}

// What one thread of that grid covers: rows first_row, first_row + kBlockWarps, ... below end_row.
template <int N>
struct ColumnShare {
  int64_t col;
  int64_t chunk;  // counted over all matrices
  int64_t matrix;
  int64_t first_row;
  int64_t end_row;
  bool has_result;  // whether this thread writes the chunk's result for its columns

  __device__ ColumnShare(int64_t rows, int64_t cols) {
    const int64_t strips = ceil_div(cols, int64_t{kWarpSize} * N);
    const int64_t chunks = ceil_div(rows, kChunkRows);
    col = (blockIdx.x % strips * kWarpSize + threadIdx.x) * N;
    chunk = blockIdx.x / strips;
    matrix = chunk / chunks;
    const int64_t top = chunk % chunks * kChunkRows;
    first_row = top + threadIdx.y;
    end_row = col < cols ? smaller(top + kChunkRows, rows) : 0;
    has_result = col < cols && threadIdx.y == 0;
  }
};

// The whole thread block calls this. The result is valid where has_result is set.
template <int N, class Combine>
__device__ Floats<N> combine_down(Floats<N> value, Combine combine) {
  __shared__ float of_thread[kBlockWarps][N][kWarpSize];
  LATHE_UNROLL
  for (int i = 0; i < N; ++i) of_thread[threadIdx.y][i][threadIdx.x] = value[i];
  __syncthreads();
  for (int y = 1; y < kBlockWarps && threadIdx.y == 0; ++y) {
    LATHE_UNROLL
    for (int i = 0; i < N; ++i) value[i] = combine(value[i], of_thread[y][i][threadIdx.x]);
  }
  __syncthreads();
  return value;
}

}  // namespace lathe::cuda
