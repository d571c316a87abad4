// Decides from the results so far which trials a sweep needs next.
#pragma once

#include <cfloat>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "apps/sweep/config.h"
#include "apps/sweep/record.h"

namespace lathe {

// A trial's folder name holds a checksum of its settings and data. So the sweep finds the trial again after the sweep
// file changes, and never confuses it with one that has other settings.
struct Trial {
  const Arm* arm = nullptr;
  Point point;
  TrialRecord record;

  // For `lathe train`.
  ConfigNode tree(const std::filesystem::path& sweep_out) const;
};

struct SweepPlan {
  std::vector<Trial*> trials;  // those of the record, in its order; they live as long as the Planner
  SweepRecord record;
};

class Planner {
 public:
  // Opens each arm's data. With `needs_data` false, data that cannot be opened is only a warning.
  Planner(const SweepConfig& config, bool needs_data);

  // Reads the record in `out`, if there is one. Call it before the first plan.
  void take_over_record(bool retry_failed);

  SweepPlan plan() { return replay(std::nullopt); }
  // The whole plan, assuming that no further trial beats its arm's best.
  SweepPlan forecast() { return replay(DBL_MAX); }

 private:
  SweepPlan replay(std::optional<double> assumed_loss);
  void replay_arm(const Arm& arm, int64_t tokens, std::optional<double> assumed_loss, SweepPlan& plan);
  Trial& trial_at(const Arm& arm, const Point& point, int64_t tokens, int64_t seed);
  const std::string& data_checksums(const Arm& arm, const Point& point, int64_t tokens);

  const SweepConfig& config_;
  bool needs_data_;
  std::map<std::tuple<const Arm*, Point, int64_t, int64_t>, Trial> trials_;  // by arm, point, tokens and seed
  std::map<std::tuple<const Arm*, Point, int64_t>, bool> is_valid_;
  std::vector<TrialRecord> earlier_;         // what the record held when this sweep started
  std::map<std::string, std::string> data_;  // checksums, by `data` section
};

}  // namespace lathe
