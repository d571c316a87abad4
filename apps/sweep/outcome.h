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

// If the run in `folder` has finished or diverged, sets the trial's state, loss and cause, and returns true. A
// finished run whose log has lost the last validation has no result.
bool read_result(const std::filesystem::path& folder, TrialRecord& trial);

// For a folder without a result: if its run has finished, `lathe train` would do nothing there, so it is renamed.
void set_aside_if_result_is_lost(const std::filesystem::path& folder);

// Why a process ended without a result.
std::string cause_of_failure(const std::filesystem::path& folder, const ProcessEnd& end);

}  // namespace lathe
