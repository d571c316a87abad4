// Runs a sweep's trials, each as a `lathe train` process, and keeps the record in `out` up to date.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "apps/sweep/keeper.h"
#include "apps/sweep/task.h"

namespace lathe {

class Runner {
 public:
  // Checks that the trials can be started, and writes nothing.
  Runner(const SweepConfig& config, Planner& planner);

  // Returns when all trials have ended, or have saved after a stop signal.
  SweepRecord run();

  const Tally& tally() const { return tally_; }

 private:
  // Plans again, removes what is no longer needed, and writes the record. All work that grows with the number of
  // trials is done here.
  void review();
  bool is_review_due() const;
  void estimate_time_left(const SweepPlan& forecast);

  // Returns whether every worker has a task.
  bool start_tasks();
  // Returns whether the trial has stopped waiting.
  bool try_to_start(Trial& trial, size_t worker);
  void collect_tasks();
  void finish_trial(const Trial& trial);
  void show_progress(const std::string& event) const;

  const SweepConfig& config_;
  Planner& planner_;
  Trunks trunks_{config_, planner_};
  Keeper keeper_{config_};
  Tally tally_;
  std::vector<std::string> prefix_;  // of every command: the launcher, and lathe
  std::vector<Worker> workers_;
  std::vector<std::unique_ptr<Task>> tasks_;  // by worker; null while it is free

  SweepPlan plan_;
  std::list<Trial*> waiting_;  // in the order in which to start them
  int64_t changes_ = 0;        // tasks that have started or ended since the last review
  Stopwatch since_review_;
  int64_t ended_ = 0;
  int64_t foreseen_ = 0;  // trials in all
  bool may_grow_ = false;
  std::optional<double> seconds_left_;  // at the last review
};

}  // namespace lathe
