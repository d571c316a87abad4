// Runs a grid on the calling thread, a thread block at a time, with a fiber for each CUDA thread.
//
// A warp runs on alone until it reaches a barrier, and a lane until it needs its warp. That is as far apart as
// threads may drift on a GPU, so a missing barrier gives a wrong result.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <vector>

#include "runtime/base/function_ref.h"
#include "tests/emulator/gpu.h"

// NOLINTBEGIN(readability-identifier-naming): these names are CUDA's.
inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace lathe::emulator {

inline constexpr int kLanes = 32;

// Checks the launch against the hardware's limits, then calls `thread` once for each thread.
cudaError_t run_grid(const void* kernel, const cudaLaunchConfig_t& config, FunctionRef<void()> thread);

// The rest is for code inside a kernel.
int current_lane();
void* dynamic_shared_memory();
bool is_dynamic_shared_memory(const void* address, int64_t bytes);

// Every thread of the thread block must come to the barrier on this line.
void block_barrier(uint32_t line);

// Waits until all lanes of the warp have called this with the same operation, which then runs once for them all.
using WarpOperation = void (*)(void* const (&operands)[kLanes]);
void join_warp(WarpOperation operation, void* operand);

void warp_barrier();
uint64_t shuffle(unsigned mask, uint64_t value, int source_lane);

struct AsyncCopy {
  void* shared;
  const void* global;  // nullptr for zeros
};

// Those that this thread has started and not yet waited for.
std::vector<AsyncCopy>& async_copies();

}  // namespace lathe::emulator
