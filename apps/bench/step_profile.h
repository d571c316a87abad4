// A training step's time by op, against the least that each op could take on this machine.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "apps/bench/ceilings.h"
#include "runtime/profile.h"

namespace lathe {

// All calls of one op in one direction, for a step.
struct OpCost {
  std::string name;
  double calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  double floor_seconds = 0;
  bool is_matmul_bound = false;
};

// The name of the op that each event's own time counts for.
std::vector<std::string> op_of_each(const std::vector<SpanEvent>& events);

// Each op has its own time, without that of the spans inside it, so the times add up to the step's.
// The optimizer counts as one op, which has no floor here.
std::vector<OpCost> costs_by_op(const std::vector<SpanEvent>& events, int64_t steps);

// The floor is the longer of two times: the matmuls at the best FLOP/s, and the traffic at the best bandwidth.
void set_floor(OpCost& op, Ceilings& ceilings);

}  // namespace lathe
