#pragma once

#include "apps/report/comparison.h"

namespace lathe {

// Fills in the entries' marks and the notes, which say where the comparison is unfair or uncertain.
void add_caveats(const Collection& all, Findings& findings);

}  // namespace lathe
