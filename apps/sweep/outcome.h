// How a trial ended, from its process and its run folder.
#pragma once

#include <filesystem>

#include "apps/sweep/record.h"
#include "apps/sweep/trial_process.h"

namespace lathe {

// In a trial's folder: the configuration for `lathe train`, and its output.
inline constexpr const char* kTrialConfig = "trial.yaml";
inline constexpr const char* kTrialLog = "log.txt";
// Each start first logs its command, behind this prefix.
inline constexpr const char* kLoggedCommand = "$ ";

// If the run in `folder` has finished or diverged, sets the trial's state, loss and cause, and returns true. A
// finished run whose log has lost the last validation has no result.
bool read_result(const std::filesystem::path& folder, TrialRecord& trial);

// Renames a finished run whose result is lost, since `lathe train` would do nothing in its folder.
void set_aside_if_result_is_lost(const std::filesystem::path& folder);

// Why a process ended without a result.
std::string cause_of_failure(const std::filesystem::path& folder, const ProcessEnd& end);

}  // namespace lathe
