#include "runtime/cuda/driver/staging.h"

#include <algorithm>
#include <cstring>

#include "runtime/base/integer.h"
#include "runtime/cuda/driver/context.h"

namespace lathe::cuda {

StagingRing::StagingRing() {
  check(cudaMallocHost(&pinned_, kChunks * kChunkBytes), "allocating pinned memory");
  for (cudaEvent_t& event : fetched_) {
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  }
}

void StagingRing::upload(void* destination, const void* host_source, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    if (used_ == kChunkBytes) enter_next_chunk();
    const int64_t count = std::min(bytes - done, kChunkBytes - used_);
    std::byte* staged = static_cast<std::byte*>(pinned_) + chunk_ * kChunkBytes + used_;
    std::memcpy(staged, static_cast<const std::byte*>(host_source) + done, count);
    check(cudaMemcpyAsync(static_cast<std::byte*>(destination) + done, staged, count, cudaMemcpyHostToDevice, stream()),
          "an upload");
    used_ += round_up(count, 256);
    done += count;
  }
}

void StagingRing::enter_next_chunk() {
  check(cudaEventRecord(fetched_[chunk_], stream()), "recording an event");
  chunk_ = (chunk_ + 1) % kChunks;
  used_ = 0;
  // Returns at once for an event that has fired or was never recorded.
  check(cudaEventSynchronize(fetched_[chunk_]), "waiting for an earlier upload");
}

}  // namespace lathe::cuda
