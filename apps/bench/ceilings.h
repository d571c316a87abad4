// What the machine can do. Each figure is measured once, when it is first asked for.
#pragma once

#include <cstdint>
#include <map>

#include "runtime/device.h"

namespace lathe {

class Ceilings {
 public:
  // `type` is that of the model's products.
  Ceilings(Device& device, DType type);

  double product_rate() const { return product_rate_; }
  double product_rate(DType type);

  // For a pass over about this many bytes: a small one finds them in a cache.
  double bandwidth(double bytes);
  double memory_bandwidth();
  // For fp32 arrays of exactly this size.
  double bandwidth_over(int64_t elements);

 private:
  Device& device_;
  std::map<DType, double> product_rates_;
  std::map<int64_t, double> bandwidths_;  // by elements
  double product_rate_;
};

}  // namespace lathe
