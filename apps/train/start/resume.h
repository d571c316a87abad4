// Decides whether a command may continue the run that is already in its folder.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/train/config.h"
#include "apps/train/run_data.h"
#include "apps/train/run_folder.h"
#include "dist/checkpoint/checkpoint.h"

namespace lathe {

struct EarlierRun {
  RunConfig config;
  std::optional<Checkpoint> checkpoint;  // absent if it ended before its first
};

// The configuration that was in force when the checkpoint was saved.
RunConfig stored_run_config(const Checkpoint& checkpoint);

// Switches data.tokenizer to the run's own copy if its files are gone, or have gained added tokens since the run began.
// A branch uses its parent's copy if the files are gone.
void use_kept_tokenizer(RunConfig& config, bool restarts);

// Absent if no step has been taken in the folder. Collective.
std::optional<EarlierRun> find_earlier_run(const RunFolder& folder, Communicator& world);

// The differences in settings, as "key: old -> new".
std::vector<std::string> list_changes(const RunConfig& before, const RunConfig& now);
// The data sets whose content is not what the checkpoint was trained on.
std::vector<std::string> list_data_changes(const Checkpoint& checkpoint, const RunData& data);

// Returns the differences in settings and data, as "key: old -> new". The ranks, device, logging and stopping point
// may change freely. Any other change is an InputError, or with `force` a warning.
std::vector<std::string> check_changes(const EarlierRun& earlier, const RunConfig& config, const RunData& data,
                                       bool force);

}  // namespace lathe
