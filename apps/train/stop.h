#pragma once

#include <optional>
#include <string>

#include "apps/train/log/progress.h"
#include "dist/comm/communicator.h"

namespace lathe {

// Decides when a run stops early. All ranks get the same answer at the same point, so they save the same step.
class StopVote {
 public:
  // The clock has run since the command started.
  StopVote(Communicator& world, Stopwatch clock, std::optional<double> max_minutes)
      : world_(world), clock_(clock), max_minutes_(max_minutes) {}

  // Both are collective. Once one has returned true, it always does.
  bool is_signalled();
  bool is_out_of_time();

  // "SIGTERM", "SIGUSR1 to rank 2" or "train.max_minutes"; empty while the run goes on.
  const std::string& cause() const { return cause_; }

 private:
  Communicator& world_;
  Stopwatch clock_;
  std::optional<double> max_minutes_;
  std::string cause_;
};

}  // namespace lathe
