#include "runtime/host/task_timer.h"

#include <chrono>
#include <utility>

#include "runtime/base/require.h"

namespace lathe {
namespace {

thread_local TaskTimer* timer = nullptr;

}  // namespace

TaskTimer::TaskTimer(Listener listener) : listener_(std::move(listener)) {
  LATHE_REQUIRE(timer == nullptr, "a thread can have only one TaskTimer");
  timer = this;
}

TaskTimer::~TaskTimer() { timer = nullptr; }

TaskTimer* TaskTimer::active() { return timer; }

void TaskTimer::run(int64_t tasks, FunctionRef<void(int64_t task, int thread)> body) {
  const bool is_inner = std::exchange(is_in_task_, true);
  std::vector<double> seconds(tasks);
  auto start = std::chrono::steady_clock::now();
  for (int64_t task = 0; task < tasks; ++task) {
    body(task, 0);
    const auto end = std::chrono::steady_clock::now();
    seconds[task] = std::chrono::duration<double>(end - std::exchange(start, end)).count();
  }
  is_in_task_ = is_inner;
  if (!is_inner) listener_(std::move(seconds));
}

}  // namespace lathe
