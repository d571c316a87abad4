// Our threads. A sum is cut into tasks by shape alone, and libraries run single-threaded inside a task, so results
// do not depend on the thread count.
#pragma once

#include <cstdint>

#include "runtime/base/function_ref.h"

namespace lathe {

// By default OMP_NUM_THREADS, or else the cores that this process may use, up to its CPU quota.
int thread_count();
void set_thread_count(int count);

// How many of a pass's independent elements to put in one task, so that every thread gets several.
int64_t task_elements(int64_t elements);

// Calls body(task, thread) for every task in [0, tasks), with thread in [0, thread_count()). Neighbouring tasks
// tend to run on one thread, in order, and idle threads help the others. oneDNN and OpenBLAS calls inside the body stay
// on the calling thread. If the body throws, this throws too, and some tasks may not have run.
void parallel_for(int64_t tasks, FunctionRef<void(int64_t task, int thread)> body);

}  // namespace lathe
