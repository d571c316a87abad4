// train.resume_from: a new run that starts from another's checkpoint, with its place in the data and, if that fits,
// its optimizer state.
#pragma once

#include "apps/train/start/resume.h"

namespace lathe {

// The run that `config` branches from, with its checkpoint. Collective.
EarlierRun find_parent_run(const RunConfig& config, Communicator& world);

// Why the branch cannot take over its parent's optimizer state; absent if it can. All parameters share one count of
// updates, so the state is taken whole or not at all.
std::optional<std::string> why_state_does_not_fit(const RunConfig& parent, const RunConfig& branch);

// Copies the parent's metrics up to its checkpoint, so that the branch's metrics cover every step.
void inherit_metrics(const std::filesystem::path& checkpoint, int64_t step, const RunFolder& folder);

}  // namespace lathe
