// Judges each arm of a sweep by the sweep's target, as modded-nanogpt's optimizer track does.
#pragma once

#include "apps/report/comparison.h"

namespace lathe {

// Gives each entry that has a target its verdict, and adds a note with each arm's score.
void add_verdicts(const Collection& all, Findings& findings);

}  // namespace lathe
