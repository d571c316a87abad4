// Device memory. Each allocation comes from the heap with its exact size, and is filled with NaN. So AddressSanitizer
// sees overruns, and the tests see reads of what was never written.
#pragma once

#include <cstdint>

namespace lathe::emulator {

// Whether these bytes lie inside one allocation.
bool is_device_memory(const void* address, int64_t bytes);

// An upload from pinned memory takes place as late as it may: at the next DeviceAccess.
int64_t uploads_queued();
int64_t uploads_done();

// Device memory may be touched only while one of these exists. At other times the first 64 KiB of each allocation
// are poisoned, so that host code which dereferences a device pointer is caught.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
};

}  // namespace lathe::emulator
