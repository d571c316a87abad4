#include "dist/comm/nccl/watchdog.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "dist/comm/nccl/id_file.h"
#include "dist/comm/nccl/library.h"
#include "runtime/cuda/driver/context.h"

namespace lathe::nccl {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds kPause{0.02};
constexpr Seconds kTimeToAbort{0.5};
// A longer gap between two looks at the clock means that the job was suspended, which is not the other ranks' fault.
constexpr Seconds kLongestGap{1};

Milestones::Event new_event() {
  cudaEvent_t event = nullptr;
  cuda::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return {event, cudaEventDestroy};
}

}  // namespace

Milestones::Milestones(const char* transfer) : what(transfer), ready(new_event()), done(new_event()) {}

Watchdog::Turn::Turn(Watchdog& watchdog, const char* what, double timeout_s)
    : watchdog_(watchdog), lock_(watchdog.turn_) {
  watchdog.waiting_in_ = what;
  watchdog.timeout_s_ = timeout_s;
}

Watchdog::Watchdog(NcclLaunch launch)
    : launch_(std::move(launch)),
      timeout_s_(launch_.timeout_s),
      poller_(&Watchdog::poll, this),
      timer_(&Watchdog::keep_time, this) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(stop_mutex_);
    stopping_ = true;
  }
  stop_signal_.notify_all();
  timer_.join();
  poller_.join();
}

bool Watchdog::pause() {
  std::unique_lock lock(stop_mutex_);
  return !stop_signal_.wait_for(lock, kPause, [&] { return stopping_; });
}

void Watchdog::poll() {
  cudaSetDevice(cuda::gpu_index());  // each thread has its own
  while (pause()) {
    const std::lock_guard lock(turn_);
    if (const std::string cause = inspect_transfers(); !cause.empty()) announce(cause);
    if (!failed_) continue;
    if (comm_ != nullptr) api().ncclCommAbort(comm_);
    std::_Exit(1);
  }
}

std::string Watchdog::inspect_transfers() {
  if (comm_ == nullptr) under_way_.clear();
  // An error counts as done: it is the GPU's own, and the program's next call reports it.
  while (!under_way_.empty() && cudaEventQuery(under_way_.front()->done.get()) != cudaErrorNotReady) {
    under_way_.pop_front();
    moving_ = true;
  }
  if (under_way_.empty() || cudaEventQuery(under_way_.front()->ready.get()) == cudaErrorNotReady) {
    moving_ = true;
    return "";
  }
  waiting_in_ = under_way_.front()->what;
  ncclResult_t state = ncclSuccess;
  const ncclResult_t status = api().ncclCommGetAsyncError(comm_, &state);
  if (status != ncclSuccess) state = status;
  return state == ncclSuccess || state == ncclInProgress ? "" : error_text(state, waiting_in_);
}

void Watchdog::keep_time() {
  Seconds stuck{0};
  for (auto last = Clock::now(); !failed_ && pause();) {
    const auto now = Clock::now();
    stuck = moving_.exchange(false) ? Seconds{0} : stuck + std::min<Seconds>(now - last, kLongestGap);
    last = now;
    if (stuck.count() < timeout_s_) continue;
    announce(
        fmt::format("timed out after {} s (dist.timeout_s) waiting for the other ranks in {}; one has died, is "
                    "stuck or cannot be reached",
                    timeout_s_.load(), waiting_in_.load()));
  }
  if (!failed_) return;
  std::this_thread::sleep_for(kTimeToAbort);
  std::_Exit(1);
}

void Watchdog::announce(const std::string& cause) {
  std::call_once(announced_, [&] {
    std::fputs(fmt::format("error: rank {}: {}\n", launch_.rank, cause).c_str(), stderr);
    withdraw_id(launch_);
    failed_ = true;
  });
}

}  // namespace lathe::nccl
