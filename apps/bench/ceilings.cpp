#include "apps/bench/ceilings.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "apps/bench/timing.h"

namespace lathe {

Ceilings::Ceilings(Device& device, DType type) : device_(device), matmul_speed_(matmul_speed(type)) {}

double Ceilings::matmul_speed(DType type) {
  if (!matmul_speed_by_type_.contains(type)) matmul_speed_by_type_[type] = measure_matmul_speed(device_, type);
  return matmul_speed_by_type_[type];
}

// The measurement moves 12 bytes an element. In very small arrays it would time the start of a kernel instead.
double Ceilings::bandwidth(double bytes) {
  const double least = device_.kind() == DeviceKind::cuda ? 0x1p22 : 0x1p18;
  const double most = device_.kind() == DeviceKind::reference ? least : 0x1p26;
  const auto elements = static_cast<uint64_t>(std::clamp(bytes / 12, least, most));
  return bandwidth_over(static_cast<int64_t>(std::bit_floor(elements)));
}

double Ceilings::memory_bandwidth() { return bandwidth(std::numeric_limits<double>::infinity()); }

double Ceilings::bandwidth_over(int64_t elements) {
  if (!bandwidths_.contains(elements)) bandwidths_[elements] = measure_bandwidth(device_, elements);
  return bandwidths_[elements];
}

}  // namespace lathe
