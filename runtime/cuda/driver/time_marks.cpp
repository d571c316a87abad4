#include "runtime/cuda/driver/time_marks.h"

#include <utility>

#include "runtime/cuda/driver/context.h"

namespace lathe::cuda {

void TimeMarks::mark() noexcept {
  if (status_ != cudaSuccess) return;
  if (used_ == events_.size()) {
    cudaEvent_t created = nullptr;
    status_ = cudaEventCreateWithFlags(&created, cudaEventDefault);
    if (status_ != cudaSuccess) return;
    events_.push_back(created);
  }
  status_ = cudaEventRecord(events_[used_++], stream());
}

// CUDA reports an interval in fp32, which is too coarse for a long one. So we add up the short intervals.
std::vector<double> TimeMarks::take() {
  std::vector<double> seconds(std::exchange(used_, 0));
  check(std::exchange(status_, cudaSuccess), "marking a time");
  if (!seconds.empty()) check(cudaEventSynchronize(events_[seconds.size() - 1]), "waiting for a time mark");
  for (size_t i = 1; i < seconds.size(); ++i) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events_[i - 1], events_[i]), "reading a time mark");
    seconds[i] = seconds[i - 1] + milliseconds / 1e3;
  }
  return seconds;
}

}  // namespace lathe::cuda
