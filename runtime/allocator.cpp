#include "runtime/allocator.h"

#include <algorithm>
#include <bit>

#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {

// Sixteen classes per doubling, so that nearby sizes share blocks, but never more than 2 MiB apart.
int64_t CachingAllocator::size_class(int64_t bytes) const {
  if (!caching_) return bytes;
  const auto sixteenth = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 16);
  return round_up(bytes, std::clamp<int64_t>(sixteenth, 256, int64_t{2} << 20));
}

void* CachingAllocator::allocate(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const int64_t size = size_class(bytes);
  void* block = nullptr;
  if (const auto cached = free_blocks_.find(size); cached != free_blocks_.end() && !cached->second.empty()) {
    block = cached->second.back();  // the most recently freed is the likeliest to be in cache
    cached->second.pop_back();
  } else {
    block = system_.allocate(size);
    if (block == nullptr) {
      release_cached_locked();
      block = system_.allocate(size);
    }
    if (block == nullptr) {
      throw OutOfMemory(
          fmt::format("out of {} memory: {} more were needed with {} in use; lower train.micro_batch_size, set "
                      "train.recompute: true, or use a smaller model",
                      system_.name, format_bytes(size), format_bytes(stats_.bytes_in_use)));
    }
    stats_.bytes_reserved += size;
    ++stats_.system_allocations;
  }
  stats_.bytes_in_use += size;
  stats_.peak_bytes_in_use = std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
  return block;
}

void CachingAllocator::free(void* block, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const int64_t size = size_class(bytes);
  stats_.bytes_in_use -= size;
  if (caching_) {
    free_blocks_[size].push_back(block);
  } else {
    system_.free(block, size);
    stats_.bytes_reserved -= size;
  }
}

void CachingAllocator::release_cached() {
  const std::lock_guard lock(mutex_);
  release_cached_locked();
}

void CachingAllocator::release_cached_locked() {
  for (const auto& [size, blocks] : free_blocks_) {
    for (void* block : blocks) system_.free(block, size);
    stats_.bytes_reserved -= size * static_cast<int64_t>(blocks.size());
  }
  free_blocks_.clear();
}

void CachingAllocator::disable_caching() {
  const std::lock_guard lock(mutex_);
  LATHE_REQUIRE(!caching_ || stats_.bytes_reserved == 0, "caching must be disabled before the first allocation");
  caching_ = false;
}

MemoryStats CachingAllocator::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void CachingAllocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_bytes_in_use = stats_.bytes_in_use;
}

}  // namespace lathe
