// A trial's folder name holds a checksum of its settings and data. So the sweep finds the trial again after the sweep
// file changes, and never confuses it with one that has other settings.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "apps/sweep/arm.h"

namespace lathe {

struct Trial {
  const Arm* arm = nullptr;
  Point point;
  TrialRecord record;

  RunConfig config() const { return arm->config_at(point, record.tokens); }
  // For `lathe train` in `folder`. It states the learning rates and the warm-up, whose defaults may change.
  ConfigNode tree(const std::filesystem::path& folder) const;
};

std::string checksum_of(const Arm& arm, const ConfigNode& tree, int64_t seed, const std::string& data_checksums);
// Covers the weights that a trial starts from: each file's size, and evenly spaced chunks of it.
std::string weights_checksum(const std::filesystem::path& folder);

// Relative to the sweep's `out`.
std::string folder_of(const TrialRecord& trial);
// If a link led to another run, the sweep would take that run's result and delete its checkpoints.
void require_own_folder(const std::filesystem::path& folder, const TrialRecord& trial);

// "muon (small) lr=0.02, 2.1M tokens, seed 1".
std::string describe(const TrialRecord& trial);

}  // namespace lathe
