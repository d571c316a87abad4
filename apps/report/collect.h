// Finds the sweeps and runs under some folders, and gives each run its name, its arm and its final loss.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "apps/report/run.h"

namespace lathe {

struct Collection {
  std::string title;
  std::vector<Run> runs;
  std::vector<std::string> sizes;     // in their sweeps' order; "" stands for the runs without one
  std::optional<double> target_loss;  // of the first sweep that has one
  int64_t pending_trials = 0;
  bool has_unfinished_sweep = false;
  // False if some finished run has no validation loss: then all are ranked by training loss.
  bool ranks_by_validation = true;

  std::string metric() const { return ranks_by_validation ? "validation loss" : "training loss"; }
  Runs runs_of(const std::string& size) const;
  // The sets of runs that should agree in that aspect: each size for the model, and otherwise all runs.
  std::vector<Runs> peers(Aspect aspect) const;
};

// Throws InputError for a folder that holds no run.
Collection collect_runs(const std::vector<std::filesystem::path>& folders);

}  // namespace lathe
