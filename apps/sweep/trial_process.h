// A trial under way. A launcher may die of a signal and leave its ranks, or kill them before they have saved, and they
// may be on other hosts. So a launched trial is stopped, and waited for, through its folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/sweep/process.h"
#include "apps/sweep/workers.h"

namespace lathe {

// Whether some process holds the lock of the run in `folder`.
bool is_training(const std::filesystem::path& folder);

class TrialProcess {
 public:
  TrialProcess(const std::vector<std::string>& command, const Slot& slot, std::filesystem::path folder,
               bool is_launched);
  // Asks for a stop, and waits.
  ~TrialProcess();
  TrialProcess(const TrialProcess&) = delete;
  TrialProcess& operator=(const TrialProcess&) = delete;

  // Does not wait. Returns the end when the launcher and the trainer have both gone; with `stop`, asks them to.
  std::optional<ProcessEnd> poll(bool stop);

 private:
  std::filesystem::path folder_;
  std::optional<DeathNotice> notice_;  // only with a launcher
  std::optional<ChildProcess> child_;
  std::optional<ProcessEnd> end_;
  bool has_asked_ = false;
};

}  // namespace lathe
