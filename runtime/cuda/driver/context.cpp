#include "runtime/cuda/driver/context.h"

#include <fmt/core.h>

#include <stdexcept>
#include <unordered_map>

#include "runtime/base/require.h"

namespace lathe::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  const std::string message = fmt::format("CUDA error in {}: {}", what, cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message + "; use a smaller model or micro-batch");
  throw std::runtime_error(message);
}

cudaStream_t stream() {
  static cudaStream_t the_stream = [] {
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "creating a stream");
    return created;
  }();
  return the_stream;
}

const cudaDeviceProp& properties() {
  static const cudaDeviceProp card = [] {
    cudaDeviceProp found{};
    check(cudaGetDeviceProperties(&found, gpu_index()), "reading the GPU's properties");
    return found;
  }();
  return card;
}

std::string version_text(int cuda_version) {
  return fmt::format("{}.{}", cuda_version / 1000, cuda_version % 1000 / 10);
}

dim3 grid_of(int64_t x, int64_t y, int64_t z) {
  const bool fits = x <= kMaxGridX && y <= kMaxGridYZ && z <= kMaxGridYZ;
  LATHE_REQUIRE(fits, "a GPU cannot launch {} x {} x {} thread blocks", x, y, z);
  return {static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
}

void allow_shared_memory(const void* kernel, size_t bytes) {
  static std::unordered_map<const void*, size_t> allowed;
  size_t& limit = allowed[kernel];
  if (bytes <= limit) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)),
        "asking for shared memory");
  limit = bytes;
}

}  // namespace lathe::cuda
