#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace lathe {

struct MemoryStats {
  int64_t bytes_in_use = 0;
  int64_t peak_bytes_in_use = 0;
  int64_t bytes_reserved = 0;  // in use or cached
  int64_t system_allocations = 0;
};

// Keeps freed memory in lists by size class. Every training step makes the same requests in the same order, so
// after the first one the lists serve them all. A device runs its work in order, so memory may be handed out
// again while a kernel that uses it is still queued.
class CachingAllocator {
 public:
  struct System {
    std::string name;                                // for messages: "host", "GPU"
    std::function<void*(int64_t bytes)> allocate;    // aligned to 256 bytes; nullptr when out of memory
    std::function<void(void*, int64_t bytes)> free;  // must first wait for queued work
  };

  explicit CachingAllocator(System system) : system_(std::move(system)) {}
  ~CachingAllocator() { release_cached(); }
  CachingAllocator(const CachingAllocator&) = delete;
  CachingAllocator& operator=(const CachingAllocator&) = delete;

  // Throws OutOfMemory if the system refuses even after the cache has been returned to it.
  void* allocate(int64_t bytes);
  void free(void* memory, int64_t bytes);
  void release_cached();

  // Sends every request to the system at its exact size, so that memory checkers see each tensor's bounds.
  // Call before the first allocation.
  void disable_caching();

  MemoryStats stats() const;
  void reset_peak();

 private:
  int64_t size_class(int64_t bytes) const;
  void release_cached_locked();

  System system_;
  bool caching_ = true;
  mutable std::mutex mutex_;
  std::unordered_map<int64_t, std::vector<void*>> free_lists_;
  MemoryStats stats_;
};

}  // namespace lathe
