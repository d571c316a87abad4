// Counts the device memory that launches read and write, by making their first access to each page fault.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/base/function_ref.h"

namespace lathe::emulator {

inline constexpr size_t kPageBytes = 4096;

// It needs pages of that size, and a processor whose faults tell a read from a write.
bool can_count_traffic();

// The bytes that the action's launches move, if each has a perfect cache that it shares with no other. Only whole pages
// inside an allocation count. An output of for_each counts as read too, since only nvcc drops that load.
int64_t traffic_of(FunctionRef<void()> action);

// For the owner of device memory: a launch that may touch this allocation begins, or has ended.
void watch_pages(const volatile void* block, size_t bytes);
void release_pages(const volatile void* block, size_t bytes);

}  // namespace lathe::emulator
