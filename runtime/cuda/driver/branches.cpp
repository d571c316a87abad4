#include "runtime/cuda/driver/branches.h"

#include <array>

#include "runtime/cuda/driver/context.h"

namespace lathe::cuda {
namespace {

// One event is enough, because a wait refers to the event's latest record at the time of the call.
cudaEvent_t shared_event() {
  static cudaEvent_t event = [] {
    cudaEvent_t created = nullptr;
    check(cudaEventCreateWithFlags(&created, cudaEventDisableTiming), "creating an event");
    return created;
  }();
  return event;
}

cudaError_t make_wait(cudaStream_t follower, cudaStream_t leader) {
  const cudaError_t status = cudaEventRecord(shared_event(), leader);
  return status != cudaSuccess ? status : cudaStreamWaitEvent(follower, shared_event(), 0);
}

}  // namespace

cudaStream_t Branches::stream_of(int branch) {
  static std::array<cudaStream_t, kMost> streams{stream()};
  cudaStream_t& own = streams.at(branch);
  if (own == nullptr) check(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking), "creating a stream");
  return own;
}

Branches::Branches(int count) : count_(count) {
  for (int branch = 1; branch < count_; ++branch) check(make_wait(stream_of(branch), stream()), "starting a branch");
}

// A destructor cannot throw. An error here comes from queued work and stays set, so the next checked call reports it.
Branches::~Branches() {
  for (int branch = 1; branch < count_; ++branch) make_wait(stream(), stream_of(branch));
}

}  // namespace lathe::cuda
