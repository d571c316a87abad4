#include "runtime/allocator.h"

#include <algorithm>
#include <bit>

#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {

// Sixteen classes per doubling, so that nearby sizes share allocations, but never more than 2 MiB apart.
int64_t CachingAllocator::size_class(int64_t bytes) const {
  if (!caching_) return bytes;
  const auto sixteenth = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 16);
  return round_up(bytes, std::clamp<int64_t>(sixteenth, 256, int64_t{2} << 20));
}

void* CachingAllocator::allocate(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const int64_t size = size_class(bytes);
  void* memory = nullptr;
  if (const auto cached = free_lists_.find(size); cached != free_lists_.end() && !cached->second.empty()) {
    memory = cached->second.back();  // the most recently freed is the likeliest to be in cache
    cached->second.pop_back();
  } else {
    memory = system_.allocate(size);
    if (memory == nullptr) {
      release_cached_locked();
      memory = system_.allocate(size);
    }
    if (memory == nullptr) {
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
  return memory;
}

void CachingAllocator::free(void* memory, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const int64_t size = size_class(bytes);
  stats_.bytes_in_use -= size;
  if (caching_) {
    free_lists_[size].push_back(memory);
  } else {
    system_.free(memory, size);
    stats_.bytes_reserved -= size;
  }
}

void CachingAllocator::release_cached() {
  const std::lock_guard lock(mutex_);
  release_cached_locked();
}

void CachingAllocator::release_cached_locked() {
  for (const auto& [size, list] : free_lists_) {
    for (void* memory : list) system_.free(memory, size);
    stats_.bytes_reserved -= size * static_cast<int64_t>(list.size());
  }
  free_lists_.clear();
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
