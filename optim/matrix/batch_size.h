#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "optim/state/slot.h"
#include "runtime/base/integer.h"
#include "runtime/device.h"
#include "runtime/registry.h"

namespace lathe {

// The size of a matrix rule's temporaries: that of a unit's weights, or of its largest slot.
inline int64_t working_elements(const ParamInfo& param, const std::vector<SlotSpec>& slots) {
  int64_t elements = param.unit_size();
  for (const SlotSpec& slot : slots) elements = std::max(elements, slot.shape.numel());
  return elements;
}

// A GPU wants large batches, to save launches. A CPU wants them to stay in cache, yet to hold a matrix for each
// thread, since a factorization takes one thread.
inline int64_t units_per_batch(DeviceKind device, int threads, int64_t unit_elements) {
  constexpr int64_t kLargestBatch = 32 << 20;
  constexpr int64_t kCachedBatch = 1 << 20;
  const int64_t most = std::max<int64_t>(1, kLargestBatch / unit_elements);
  if (device == DeviceKind::cuda) return most;
  return std::min(most, round_up(std::max<int64_t>(1, kCachedBatch / unit_elements), threads));
}

}  // namespace lathe
