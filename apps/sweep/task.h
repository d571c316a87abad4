// One `lathe train` process of a sweep, which trains a trial or a stem on the way to it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/sweep/tally.h"
#include "apps/sweep/trial_process.h"
#include "apps/sweep/trunks.h"

namespace lathe {

class Task {
 public:
  // Prepares the folder, and starts the process. `prefix` is the launcher, and lathe.
  Task(Trial& trial, const Leg& leg, const SweepConfig& config, const std::vector<std::string>& prefix,
       const Worker& worker);

  Trial& trial() const { return trial_; }
  const Stem* stem() const { return stem_; }  // null if it trains the trial itself
  double seconds() const { return age_.seconds(); }

  // Its step times mislead, and so do those of every run that begins as a copy of it.
  void mark_shared_hardware();

  // Does not wait. Once the process has ended, it sets the state of the trial or the stem, and returns true.
  bool collect(bool stop, Tally& tally);

 private:
  void collect_stem(const ProcessEnd& end, bool stop);

  Trial& trial_;
  Stem* stem_;
  std::filesystem::path folder_;
  bool uses_our_cores_;
  int64_t own_tokens_ = 0;    // that the run had before this task
  int64_t first_tokens_ = 0;  // that the process starts from, which may be a stem's
  Stopwatch age_;
  std::optional<TrialProcess> process_;
};

}  // namespace lathe
