#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace lathe::cuda {

// Uploads that do not wait for the GPU. A copy from ordinary memory may wait for all queued work, so the bytes first
// go into a ring of pinned memory, from which the GPU fetches them in its own time. The host waits only when it is
// a whole ring ahead. Like the device, the ring is never freed.
class StagingRing {
 public:
  static constexpr int64_t kChunkBytes = 2 << 20;
  static constexpr int kChunks = 8;

  StagingRing();
  StagingRing(const StagingRing&) = delete;
  StagingRing& operator=(const StagingRing&) = delete;

  void upload(void* destination, const void* host_source, int64_t bytes);

 private:
  void enter_next_chunk();

  void* pinned_ = nullptr;
  std::array<cudaEvent_t, kChunks> fetched_{};  // fires when the GPU has read the whole chunk
  int chunk_ = 0;
  int64_t used_ = 0;  // bytes of the current chunk
};

}  // namespace lathe::cuda
