#pragma once

#include "apps/report/comparison.h"

namespace lathe {

// Fills in the entries' marks and the notes: whatever makes the comparison less fair or less certain than it looks.
void add_caveats(const Collection& all, Findings& findings);

// The aspects in which each run differs from most of the others, in the order of `runs`.
std::vector<std::vector<Aspect>> odd_aspects(const std::vector<Run>& runs);

}  // namespace lathe
