// Runs an element pass on whichever device holds the parameters.
#pragma once

#include <utility>

#include "optim/element/host_pass.h"
#include "runtime/for_each.h"

#if LATHE_HAS_KERNELS
#include "optim/element/cuda_pass.cuh"
#endif

namespace lathe::inline LATHE_FLAVOR {

// Writes pass.chunk_sums from math.measure(element, the first Slots slots).
template <size_t Slots, class Math>
void run_measure(Device& device, const Math& math, const ElementPass& pass) {
  if (pass.segments.count == 0) return;
  if (device.kind() != DeviceKind::cuda) return host::measure(math, pass, std::make_index_sequence<Slots>{});
#if LATHE_HAS_KERNELS
  cuda::measure(math, pass, std::make_index_sequence<Slots>{});
#else
  throw_not_compiled_for_gpu();
#endif
}

// Replaces each weight by math.update(element, slots), and stores the slots.
template <size_t Slots, class Math>
void run_apply(Device& device, const Math& math, const ElementPass& pass) {
  if (pass.segments.count == 0) return;
  if (device.kind() != DeviceKind::cuda) return host::apply(math, pass, std::make_index_sequence<Slots>{});
#if LATHE_HAS_KERNELS
  cuda::apply(math, pass, std::make_index_sequence<Slots>{});
#else
  throw_not_compiled_for_gpu();
#endif
}

}  // namespace lathe::inline LATHE_FLAVOR
