#pragma once

#include <cstdint>

#include "runtime/base/integer.h"
#include "runtime/host/parallel.h"
#include "runtime/host/pitch.h"
#include "runtime/tensor.h"

namespace lathe::cpu {

// Uninitialised fp32 working memory for each thread of a parallel_for, from the device's allocator.
class Scratch {
 public:
  Scratch(Device& device, int64_t floats_per_thread)
      : stride_(round_up(floats_per_thread, kCacheLineFloats)),
        memory_(Tensor::empty(device, {thread_count() * stride_})) {}

  float* of(int thread) const { return memory_.data<float>() + thread * stride_; }

 private:
  int64_t stride_;
  Tensor memory_;
};

}  // namespace lathe::cpu
