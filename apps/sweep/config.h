// A sweep file is a run's configuration, the base, with one more section: `sweep`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/sweep/arm.h"

namespace lathe {

// Where trials run.
struct Placement {
  std::optional<int64_t> jobs;  // trials at a time
  std::vector<std::string> gpus;
  int64_t gpus_per_trial = 1;
  std::vector<std::string> launcher;  // words in front of `lathe train`
};

// Which of the trials that have ended keep their checkpoints.
enum class Keeping : uint8_t { none, winners, all };

struct SweepConfig {
  std::filesystem::path out;
  std::vector<Arm> arms;  // each at all its sizes in turn
  std::vector<std::string> sizes;
  std::vector<int64_t> seeds;
  Placement placement;
  Keeping keep_checkpoints = Keeping::winners;
  bool carries_keys = true;  // as in SweepRecord
  std::optional<Target> target{};
};

// Checks every arm at every listed value. Planner opens the data.
SweepConfig load_sweep_config(const std::filesystem::path& path, const std::vector<std::string>& overrides);

}  // namespace lathe
