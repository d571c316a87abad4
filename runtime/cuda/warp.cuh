// Reductions over a warp or a thread block, in a fixed order. Every thread must call them, and every thread gets the
// result. The thread block must be one-dimensional and made of whole warps.
#pragma once

#include <cstdint>

#include "runtime/cuda/launch.cuh"
#include "runtime/element_math.h"

namespace lathe::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;
inline constexpr int kBlockWarps = kBlockThreads / kWarpSize;

__device__ inline int lane_index() { return block_thread() % kWarpSize; }
__device__ inline int warp_index() { return block_thread() / kWarpSize; }
// This warp's number over the whole grid.
__device__ inline int64_t grid_warp() { return grid_thread() / kWarpSize; }

// The smallest group of lanes, a power of two up to a warp, that has a lane for each of `items`.
inline int lanes_for(int64_t items) {
  int lanes = 1;
  while (lanes < items && lanes < kWarpSize) lanes *= 2;
  return lanes;
}

struct Add {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// Keeps a NaN.
struct Max {
  __device__ float operator()(float a, float b) const { return max_or_nan(a, b); }
};

// Reduces each aligned group of `lanes` lanes, a power of two. combine must be commutative.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine, int lanes = kWarpSize) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Contains two barriers, and may be called again at once.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[kWarpSize];
  value = warp_reduce(value, combine);
  if (lane_index() == 0) of_warp[warp_index()] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < block_threads() / kWarpSize; ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();
  return value;
}

template <class T>
__device__ T warp_sum(T value, int lanes = kWarpSize) {
  return warp_reduce(value, Add{}, lanes);
}

template <class T>
__device__ T block_sum(T value) {
  return block_reduce(value, Add{});
}

__device__ inline float warp_max(float value, int lanes = kWarpSize) { return warp_reduce(value, Max{}, lanes); }
__device__ inline float block_max(float value) { return block_reduce(value, Max{}); }

}  // namespace lathe::cuda
