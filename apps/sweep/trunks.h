// Trials that differ only in their budget share a *trunk*: the steps before their decays.
//
//   budget 1   ----d                  - trained once    d decay    . copied
//   budget 2   ....----dd
//   budget 4   ........--------dddd
//
// Each fork has a *stem*, which is that budget's run, stopped there. A run begins as a copy of the longest stem that it
// has in common, and resumes from that. So it has the bits, and the whole log, of a run on its own.
// Stems only save time. One that is missing, damaged or has diverged changes no result.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "apps/sweep/fork.h"
#include "apps/sweep/planner.h"

namespace lathe {

struct Stem {
  enum class State : uint8_t { missing, growing, ready, broken };

  const Trial* trial = nullptr;  // whose first steps it takes
  Fork fork;
  std::filesystem::path folder;
  State state = State::missing;

  // Whether the folder has the checkpoint and the metrics of the fork.
  bool is_intact() const;
};

// What to start next on the way to a trial.
struct Leg {
  Stem* from = nullptr;  // null to begin at step 1
  Stem* to = nullptr;    // null for the trial itself
};

class Trunks {
 public:
  Trunks(const SweepConfig& config, Planner& planner) : config_(config), planner_(planner) {}

  // Absent while the trial waits for a stem that is growing.
  std::optional<Leg> next_leg(const Trial& trial, const SweepPlan& plan);

  // For each trial of the plan, the tokens that are still to be trained for it. Shared ones count for the smaller
  // budget.
  std::vector<int64_t> tokens_to_train(const SweepPlan& plan);
  // How many of the plan's trials are worth a worker each. Those of one trunk mostly wait for each other.
  int64_t count_independent(const SweepPlan& plan);
  // Whether a larger budget can begin from this trial's stem.
  bool has_stem(const Trial& trial);

  // Removes the stems that no trial can need any more.
  void prune(const SweepPlan& plan);

 private:
  // By budget. Empty if the trial shares nothing.
  std::vector<Stem>& trunk_of(const Trial& trial);

  const SweepConfig& config_;
  Planner& planner_;
  std::map<std::tuple<const Arm*, Point, int64_t>, std::vector<Stem>> trunks_;  // by arm, point and seed
};

// Replaces `folder` by a copy of the stem, for `lathe train --force` to continue. A kill leaves no half of a copy.
void copy_stem(const Stem& stem, const std::filesystem::path& folder);
bool began_as_stem(const std::filesystem::path& folder);

}  // namespace lathe
