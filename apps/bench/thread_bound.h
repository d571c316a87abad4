// The speed-up that a step's tasks allow on more threads than this machine may have. The step is cut for that many
// threads, and its tasks are timed on one. That gives a bound, since it leaves out what threads cost each other: shared
// caches, memory bandwidth, and the waits at the start and end of each loop.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace lathe {

// Medians over the steps.
struct OpBound {
  std::string name;
  double loops = 0;               // with more than one task
  double tasks = 0;               // in those
  double one_thread_seconds = 0;  // as the op is cut for one thread
  double serial_seconds = 0;      // outside those loops
  double bound_seconds = 0;
};

struct ThreadBound {
  int threads = 0;
  int64_t steps = 0;
  std::vector<OpBound> ops;  // the longest bound first
};

// When the last of these tasks ends, if each in turn goes to the first thread that is free.
double seconds_on_threads(const std::vector<double>& tasks, int threads);

// Repeats the step for about `seconds`. It leaves the thread count changed.
ThreadBound bound_on_threads(Device& device, int threads, const std::function<void()>& step, double seconds);

std::string table_of(const ThreadBound& bound);
std::string json_of(const ThreadBound& bound);

}  // namespace lathe
