// What the machine can do. Each ceiling is measured once, when it is first asked for.
#pragma once

#include <cstdint>
#include <map>

#include "runtime/device.h"

namespace lathe {

class Ceilings {
 public:
  // `type` is that of the model's matmuls.
  Ceilings(Device& device, DType type);

  // In FLOP/s.
  double matmul_speed() const { return matmul_speed_; }
  double matmul_speed(DType type);

  // For a pass over about this many bytes: a small one finds them in a cache.
  double bandwidth(double bytes);
  double memory_bandwidth();
  // For fp32 arrays of exactly this size.
  double bandwidth_over(int64_t elements);

 private:
  Device& device_;
  std::map<DType, double> matmul_speed_by_type_;
  std::map<int64_t, double> bandwidths_;  // by elements
  double matmul_speed_;
};

}  // namespace lathe
