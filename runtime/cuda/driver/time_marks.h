#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

namespace lathe::cuda {

// Implements Device::mark_time and take_time_marks with CUDA events. The events are reused and never destroyed.
class TimeMarks {
 public:
  void mark() noexcept;
  // Throws if a mark has failed since the last call.
  std::vector<double> take();

 private:
  std::vector<cudaEvent_t> events_;
  size_t used_ = 0;
  cudaError_t status_ = cudaSuccess;
};

}  // namespace lathe::cuda
