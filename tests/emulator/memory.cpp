// Stand-ins for the CUDA runtime's memory functions.
#include "tests/emulator/memory.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "tests/emulator/gpu.h"
#include "tests/emulator/sanitizer.h"

namespace lathe::emulator {
namespace {

constexpr size_t kGuardedBytes = 64 << 10;

class Allocations {
 public:
  void* allocate(size_t bytes) {
    void* allocation = nullptr;
    if (posix_memalign(&allocation, 256, bytes) != 0) fault("the host is out of memory");
    std::memset(allocation, 0xff, bytes);
    sizes_[static_cast<char*>(allocation)] = bytes;
    total_ += bytes;
    return allocation;
  }

  void release(void* allocation) {
    const auto found = sizes_.find(static_cast<char*>(allocation));
    if (found == sizes_.end()) fault("freeing what was not allocated");
    total_ -= found->second;
    sizes_.erase(found);
    std::free(allocation);
  }

  bool contain(const void* address, size_t bytes) const {
    const auto* first = static_cast<const char*>(address);
    auto allocation = sizes_.upper_bound(first);
    if (allocation == sizes_.begin()) return false;
    --allocation;
    return first + bytes <= allocation->first + allocation->second;
  }

  void guard(void (*mark)(const volatile void*, size_t)) const {
    for (const auto& [allocation, bytes] : sizes_) mark(allocation, std::min(bytes, kGuardedBytes));
  }

  size_t total() const { return total_; }

 private:
  std::map<const char*, size_t> sizes_;
  size_t total_ = 0;
};

struct Upload {
  void* destination;
  const void* source;
  size_t bytes;
};

struct Memory {
  Allocations device;
  Allocations pinned;
  std::vector<Upload> pending;
  int64_t uploads_done = 0;
};

// Never destroyed, since static tensors are freed at exit.
Memory& memory() {
  static auto* const the_memory = new Memory;
  return *the_memory;
}

}  // namespace

bool is_device_memory(const void* address, int64_t bytes) { return memory().device.contain(address, bytes); }

int64_t uploads_queued() { return memory().uploads_done + std::ssize(memory().pending); }
int64_t uploads_done() { return memory().uploads_done; }

DeviceAccess::DeviceAccess() {
  memory().device.guard(__asan_unpoison_memory_region);
  for (const Upload& upload : memory().pending) std::memcpy(upload.destination, upload.source, upload.bytes);
  memory().uploads_done = uploads_queued();
  memory().pending.clear();
}

DeviceAccess::~DeviceAccess() { memory().device.guard(__asan_poison_memory_region); }

}  // namespace lathe::emulator

using namespace lathe::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMalloc(void** allocation, size_t bytes) {
  if (bytes > kMemoryBytes - memory().device.total()) return cudaErrorMemoryAllocation;
  *allocation = memory().device.allocate(bytes);
  __asan_poison_memory_region(*allocation, std::min(bytes, kGuardedBytes));
  return cudaSuccess;
}

cudaError_t cudaFree(void* allocation) {
  memory().device.release(allocation);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** allocation, size_t bytes) {
  *allocation = memory().pinned.allocate(bytes);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = kMemoryBytes - memory().device.total();
  *total_bytes = kMemoryBytes;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* destination, int value, size_t bytes, cudaStream_t stream) {
  if (!is_own_stream(stream)) return refuse(cudaErrorInvalidResourceHandle, "memset: wrong stream");
  if (!memory().device.contain(destination, bytes)) return refuse(cudaErrorInvalidValue, "memset: not device memory");
  const DeviceAccess access;
  ++counters().launches;
  std::memset(destination, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (!is_own_stream(stream)) return refuse(cudaErrorInvalidResourceHandle, "memcpy: wrong stream");
  if (memory().device.contain(destination, bytes) == (kind == cudaMemcpyDeviceToHost) ||
      memory().device.contain(source, bytes) == (kind == cudaMemcpyHostToDevice)) {
    return refuse(cudaErrorInvalidValue, "memcpy: the pointers do not match the direction");
  }
  if (kind == cudaMemcpyHostToDevice && memory().pinned.contain(source, bytes)) {
    memory().pending.push_back({destination, source, bytes});
    return cudaSuccess;
  }
  if (kind == cudaMemcpyHostToDevice) ++counters().host_syncs;  // a copy from pageable memory may wait for the stream
  const DeviceAccess access;
  std::memcpy(destination, source, bytes);
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
