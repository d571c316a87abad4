#pragma once

#include <cuda_runtime_api.h>

namespace lathe::cuda {

// Streams for independent pieces of work that each leave most of the GPU idle. They start after all that is in the main
// stream, which then waits for them when this object ends. The allocator knows only the main stream, so their memory
// must be allocated before and freed after. There can be one such object at a time.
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
