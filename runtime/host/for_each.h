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

// Calls body for tiles of consecutive elements, on all threads. An operand that is bf16, strided or broadcast is copied
// through a buffer.
void for_each_tile(const LoopPlan& plan, FunctionRef<void(const LoopTile& tile, int64_t count)> body);

// The reference back end's version: a plain loop, one element at a time.
void for_each_element(const LoopPlan& plan, FunctionRef<void(const LoopTile& tile, int64_t count)> body);

// Calls body for ranges of columns that together cover a rows x cols grid, on all threads.
void for_each_run(int64_t rows, int64_t cols, FunctionRef<void(int64_t row, int64_t first, int64_t count)> body);

}  // namespace lathe
