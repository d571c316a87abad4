// A real-valued key of a rule, written as {from: A, to: B, steps: N}: a line from A at step 1 to B at step N, and B
// after that. Rules need no code for it, since RuleConfig::set_step reads their keys again while a schedule moves.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/config/section.h"

namespace lathe {

struct KeySchedule {
  double from;
  double to;
  int64_t steps = 1;

  double at(int64_t step) const;
  // at(first) at(first + 1) ... at(last), for values in [0, 1).
  double product(int64_t first, int64_t last) const;
};

// Whether the key is given as a schedule.
bool has_schedule(const Section& keys, const std::string& key);

// Reads and checks the key's schedule. A `fraction` of `run_steps` is resolved to `steps`; 0 is an unknown length.
KeySchedule read_key_schedule(Section& keys, const std::string& key, Range range, int64_t run_steps);

}  // namespace lathe
