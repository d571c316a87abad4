// Removes the checkpoints that sweep.keep_checkpoints does not ask for.
//
// A trial that may still win has a file `undecided` in its folder, and only such a trial loses its checkpoints later.
// So those of a former winner, and those kept under another setting, outlast every edit of the sweep file.
#pragma once

#include <set>

#include "apps/sweep/planner.h"

namespace lathe {

class Keeper {
 public:
  explicit Keeper(const SweepConfig& config) : config_(config) {}

  // Call it when the trial has just ended.
  void add(const Trial& trial);
  // Settles the trials that have won or lost by now.
  void settle(const SweepPlan& plan);

 private:
  const SweepConfig& config_;
  std::set<const Trial*> settled_;
};

}  // namespace lathe
