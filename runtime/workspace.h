// The memory that kernels allocate for themselves, estimated for a device that need not be here.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/device.h"

namespace lathe {

// The logits that head_loss holds: about Device::head_chunk_tokens rows, on a GPU that is taken to have 80 GB.
inline int64_t logits_workspace_bytes(DeviceKind device, int64_t tokens, int64_t vocab, DType type) {
  const int64_t chunk = std::max<int64_t>(256, (device == DeviceKind::cuda ? 512 << 20 : 4 << 20) / vocab);
  return std::min(tokens, chunk) * vocab * size_of(type);
}

}  // namespace lathe
