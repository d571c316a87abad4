// The process's GPU, as the kernels' host code sees it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace lathe::cuda {

// Throws unless status is cudaSuccess. Kernels run later than they are launched, so `what` may be the call that
// noticed a fault and not the one that caused it.
void check(cudaError_t status, const char* what);

// Which of the visible GPUs this process uses: see select_gpu().
int gpu_index();

// All work goes into this one stream, in order. It does not synchronize with the default stream.
cudaStream_t stream();

const cudaDeviceProp& properties();

// "12.4" for 12040.
std::string version_text(int cuda_version);

inline constexpr int64_t kMaxGridX = 0x7fffffff;
inline constexpr int64_t kMaxGridYZ = 0xffff;

// Throws if the hardware cannot launch that many thread blocks.
dim3 grid_of(int64_t x, int64_t y = 1, int64_t z = 1);

// Lets a kernel use this much dynamic shared memory, which above 48 KiB it must ask for.
void allow_shared_memory(const void* kernel, size_t bytes);

}  // namespace lathe::cuda
