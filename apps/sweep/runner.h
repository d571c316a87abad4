// Runs a sweep's trials, each as a `lathe train` process, and keeps the record in `out` up to date.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "apps/sweep/planner.h"
#include "apps/sweep/trial_process.h"
#include "apps/sweep/workers.h"

namespace lathe {

class Runner {
 public:
  // Checks that the trials can be started, and writes nothing.
  Runner(const SweepConfig& config, Planner& planner);

  // Returns when all trials have ended, or have saved after a stop signal.
  SweepRecord run();

 private:
  struct Job {
    Trial* trial = nullptr;  // null while the worker is free
    std::unique_ptr<TrialProcess> process;
  };

  // These return whether a trial changed its state.
  bool start_trials(const SweepPlan& plan);
  bool collect_trials(const SweepPlan& plan);

  void start(Trial& trial, size_t worker);
  void finish_trial(const Trial& trial, const SweepPlan& plan) const;

  const SweepConfig& config_;
  Planner& planner_;
  std::vector<std::string> prefix_;  // of every command: the launcher, and lathe
  std::vector<Worker> workers_;
  std::vector<Job> jobs_;  // by worker
};

// "muon lr=0.02, 2.1M tokens, seed 1".
std::string describe(const TrialRecord& trial);

}  // namespace lathe
