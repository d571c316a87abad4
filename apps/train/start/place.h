// Carries a run's place over to a configuration that may have another batch, sequence length or data.
#pragma once

#include "apps/train/start/resume.h"

namespace lathe {

// Returns the position of `source`'s checkpoint, or without a source the beginning. It adjusts the configuration's last
// step and schedule, and the order of the data, to continue from there.
RunPosition take_up_place(const EarlierRun* source, bool resumes, RunConfig& config, TrainingSet& training);

}  // namespace lathe
