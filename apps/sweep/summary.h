// What a sweep says when it is complete, below the report's table.
#pragma once

#include <string>

#include "apps/sweep/config.h"

namespace lathe {

// Where the winners' checkpoints are, and how to get one that is gone.
std::string describe_checkpoints(const SweepConfig& config, const SweepRecord& record);

void warn_of_weak_results(const SweepConfig& config, const SweepRecord& record);

}  // namespace lathe
