#include "runtime/cuda/driver/branches.h"

#include <array>

#include "runtime/cuda/driver/context.h"

namespace lathe::cuda {
namespace {

// One serves every use, since a wait refers to the record that came last before it.
cudaEvent_t junction() {
  static cudaEvent_t event = [] {
    cudaEvent_t created = nullptr;
    check(cudaEventCreateWithFlags(&created, cudaEventDisableTiming), "creating an event");
    return created;
  }();
  return event;
}

cudaError_t make_follow(cudaStream_t follower, cudaStream_t leader) {
  const cudaError_t status = cudaEventRecord(junction(), leader);
  return status != cudaSuccess ? status : cudaStreamWaitEvent(follower, junction(), 0);
}

}  // namespace

cudaStream_t Branches::stream_of(int branch) {
  static std::array<cudaStream_t, kMost> streams{stream()};
  cudaStream_t& own = streams.at(branch);
  if (own == nullptr) check(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking), "creating a stream");
  return own;
}

Branches::Branches(int count) : count_(count) {
  for (int branch = 1; branch < count_; ++branch) check(make_follow(stream_of(branch), stream()), "starting a branch");
}

// It cannot throw. An error here comes from queued work and stays set, so the next checked call reports it.
Branches::~Branches() {
  for (int branch = 1; branch < count_; ++branch) make_follow(stream(), stream_of(branch));
}

}  // namespace lathe::cuda
