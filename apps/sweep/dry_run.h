#pragma once

#include <string>

#include "apps/sweep/planner.h"

namespace lathe {

// A table of the sweep's trials with their compute and disk, and the totals.
std::string describe_forecast(const SweepConfig& config, Planner& planner);

}  // namespace lathe
