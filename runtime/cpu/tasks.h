#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/base/integer.h"
#include "runtime/host/parallel.h"

namespace lathe::cpu {

// Calls body(row) for each of `rows` independent rows of about `width` elements, on all threads.
template <class Body>
void parallel_rows(int64_t rows, int64_t width, const Body& body) {
  const int64_t task_rows = ceil_div(task_elements(rows * width), width);
  parallel_for(ceil_div(rows, task_rows), [&](int64_t task, int /*thread*/) {
    const int64_t end = std::min(rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < end; ++row) body(row);
  });
}

}  // namespace lathe::cpu
