// Reads an arm's `search`.
#pragma once

#include "apps/sweep/arm.h"

namespace lathe {

// `entry` is the arm's in sweep.arms, and `arm` needs its tree and budgets.
SearchSpace read_search_space(const Arm& arm, const ConfigNode& entry, const SharedByArms& shared);

// Probes the configuration's checks to learn which keys must be whole, or below 1.
void fit_axes_to_keys(Arm& arm);

}  // namespace lathe
