// The host side of for_each.
#pragma once

#include <cstdint>

#include "runtime/base/function_ref.h"
#include "runtime/loop_plan.h"

namespace lathe {

// One fp32 array per operand.
struct LoopTile {
  float* operands[kMaxOperands];
};

// Presents the loop as tiles of consecutive elements, on all threads. An operand that is bf16, strided or
// broadcast is staged through a buffer.
void for_each_tile(const LoopPlan& plan, FunctionRef<void(const LoopTile& tile, int64_t count)> body);

// The same as a plain loop, one element at a time: the reference back end's version.
void for_each_element(const LoopPlan& plan, FunctionRef<void(const LoopTile& tile, int64_t count)> body);

// Cuts a rows x cols grid into runs along a row, on all threads.
void for_each_run(int64_t rows, int64_t cols, FunctionRef<void(int64_t row, int64_t first, int64_t count)> body);

}  // namespace lathe
