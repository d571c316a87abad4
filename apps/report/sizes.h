// Which comparisons of different sizes belong together, and the seed noise that they lend each other.
#pragma once

#include "apps/report/comparison.h"

namespace lathe {

// Fills in `findings.matches`.
void match_budgets(Findings& findings);

// Gives each entry with a loss its `mean_loss`, `log_pace` and `best_lr`.
void measure_entries(Findings& findings, Bootstrap& bootstrap);

}  // namespace lathe
