// How a trial ended, from its process and its run folder.
#pragma once

#include <filesystem>

#include "apps/sweep/process.h"
#include "apps/sweep/record.h"

namespace lathe {

// In a trial's folder: what the sweep gave `lathe train`, and what that printed.
inline constexpr const char* kTrialConfig = "trial.yaml";
inline constexpr const char* kTrialLog = "log.txt";
// In the log, each start opens with its command after this.
inline constexpr const char* kLoggedCommand = "$ ";

// If the run in `folder` has finished or diverged, sets the trial's state, loss and cause, and returns true.
bool read_result(const std::filesystem::path& folder, TrialRecord& trial);

// Why a process ended without a result.
std::string cause_of_failure(const std::filesystem::path& folder, const ProcessEnd& end);

}  // namespace lathe
