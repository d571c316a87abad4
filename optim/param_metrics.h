#pragma once

#include <vector>

#include "optim/element/sums.h"
#include "optim/optimizer.h"

namespace lathe {

// A step's metrics for each parameter. `before` has each unit's squared gradients and weights, `after` its squared
// changes, and `own_metrics` what the rules reported on this rank. All ranks call it together.
std::vector<ParamMetrics> gather_param_metrics(const Weights& weights, const UnitSums& before, const UnitSums& after,
                                               const std::vector<RuleMetric>& own_metrics);

}  // namespace lathe
