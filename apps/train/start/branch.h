// train.resume_from: a new run that starts from another's checkpoint, with its optimizer state and place in the data.
#pragma once

#include "apps/train/start/resume.h"

namespace lathe {

// The run that `config` branches from, with its checkpoint. Collective.
EarlierRun find_parent_run(const RunConfig& config, Communicator& world);

// Copies the parent's metrics up to its checkpoint, so that the branch's metrics cover every step.
void inherit_metrics(const std::filesystem::path& checkpoint, int64_t step, const RunFolder& folder);

}  // namespace lathe
