// Launching kernels, and a thread's place in its grid.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "runtime/base/integer.h"
#include "runtime/cuda/driver/context.h"
#include "runtime/cuda/hardware.cuh"

namespace lathe::cuda {

inline constexpr int kBlockThreads = 256;  // the usual size of a thread block

// A grid that covers `items`, when each thread block takes `per_block` of them.
inline dim3 grid_for(int64_t items, int64_t per_block = kBlockThreads) { return grid_of(ceil_div(items, per_block)); }

// Queues kernel(args...), unless the grid is empty. The kernel must be defined in the calling file or in a header that
// it includes.
template <class... Params>
void launch(const char* name, void (*kernel)(Params...), dim3 grid, dim3 block, size_t shared_bytes,
            std::type_identity_t<Params>... args) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  if (shared_bytes > 0) allow_shared_memory(reinterpret_cast<const void*>(kernel), shared_bytes);
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream();
  check(start_kernel<Params...>(kernel, config, args...), name);
}

template <class T>
__device__ T smaller(T a, T b) {
  return a < b ? a : b;
}

// This thread's number along x, over the whole grid.
__device__ inline int64_t grid_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
// This thread's index along x in its thread block, and the number of threads along x, as signed numbers.
__device__ inline int block_thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int block_threads() { return static_cast<int>(blockDim.x); }

}  // namespace lathe::cuda
