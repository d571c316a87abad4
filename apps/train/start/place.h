// Carries a run's place over to a configuration that may have another batch, sequence length or data.
#pragma once

#include "apps/train/start/resume.h"

namespace lathe {

// Where a run stands that goes on from `source`'s checkpoint, or without one from its beginning. Changes the
// configuration's last step and schedule, and the order of the data, so that they go on from there too.
RunPosition take_up_place(const EarlierRun* source, bool resumes, RunConfig& config, TrainingSet& training);

}  // namespace lathe
