// The parts of ElementRule that do not depend on its maths.
#pragma once

#include <functional>
#include <vector>

#include "optim/element/pass.h"
#include "optim/state/rule_state.h"

namespace lathe {

// One state for all shards. With `fit_in_cache`, one for each few, so that a CPU's second pass finds them in its cache.
std::vector<RuleState> make_element_states(const Rule& rule, const StateSetup& setup, bool fit_in_cache);

// A pass that reads and writes the first `element_slots` slots.
ElementPass make_pass(const RuleState& state, const Step& step, size_t element_slots);

// Adds value(group) for every group to the step's metrics. `sums` is GroupSums::download().
void report_groups(const SegmentTable& table, const Step& step, const char* name, const std::vector<Sums>& sums,
                   const std::function<double(const Group&)>& value);

}  // namespace lathe
