#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/base/function_ref.h"

namespace lathe {

// While it lives, each parallel_for of this thread runs its tasks here, in order, and reports the seconds of each. So
// work may be cut for more threads than the machine has, and be timed.
class TaskTimer {
 public:
  using Listener = std::function<void(std::vector<double> seconds)>;

  explicit TaskTimer(Listener listener);
  ~TaskTimer();
  TaskTimer(const TaskTimer&) = delete;
  TaskTimer& operator=(const TaskTimer&) = delete;

  // This thread's, or null.
  static TaskTimer* active();
  void run(int64_t tasks, FunctionRef<void(int64_t task, int thread)> body);

 private:
  Listener listener_;
  bool is_in_task_ = false;  // a loop inside a task is part of that task
};

}  // namespace lathe
