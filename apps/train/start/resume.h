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

// If the tokenizer's files have gone, the copy kept by this run, or by the one that it branches from, stands in.
// This run's copy also does if they now give more added tokens, and then sets the default vocabulary's size.
void use_kept_tokenizer(RunConfig& config, bool restarts);

// Absent if no step has been taken in the folder. Collective.
std::optional<EarlierRun> find_earlier_run(const RunFolder& folder, Communicator& world);

// The differences in settings, as "key: old -> new".
std::vector<std::string> list_changes(const RunConfig& before, const RunConfig& now);
// The data sets whose content is not what the checkpoint was trained on.
std::vector<std::string> list_data_changes(const Checkpoint& checkpoint, const RunData& data);

// Returns the differences in settings and data, as "key: old -> new". Those beyond layout, device, logging and
// stopping point would make it another run: they are an InputError, or with `force` a warning.
std::vector<std::string> check_changes(const EarlierRun& earlier, const RunConfig& config, const RunData& data,
                                       bool force);

}  // namespace lathe
