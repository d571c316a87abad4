#pragma once

#include <cuda_runtime_api.h>

namespace lathe::cuda {

// Extra streams for independent jobs that each leave most of the GPU idle. They start after the main stream's queued
// work, and the main stream waits for them when this object is destroyed. The allocator knows only the main stream, so
// the jobs' memory must outlive this object. Only one such object may exist at a time.
class Branches {
 public:
  static constexpr int kMost = 4;

  // Branch 0 is the main stream itself.
  static cudaStream_t stream_of(int branch);

  explicit Branches(int count);
  ~Branches();
  Branches(const Branches&) = delete;
  Branches& operator=(const Branches&) = delete;

 private:
  int count_;
};

}  // namespace lathe::cuda
