#include "apps/bench/ceilings.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "apps/bench/timing.h"

namespace lathe {

Ceilings::Ceilings(Device& device, DType type) : device_(device), product_rate_(product_rate(type)) {}

double Ceilings::product_rate(DType type) {
  if (!product_rates_.contains(type)) product_rates_[type] = measure_product_rate(device_, type);
  return product_rates_[type];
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
