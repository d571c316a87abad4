// A running trial. On a signal, a launcher may die and leave its ranks, or kill them before they have saved. The ranks
// may also be on other hosts. So the sweep stops a launched trial with a stop file, and waits for its lock.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/sweep/workers.h"
#include "apps/train/log/progress.h"

namespace lathe {

struct ProcessEnd {
  int status = 0;  // of its exit
  int signal = 0;  // that killed it, if one did
  double wall_seconds = 0;
  double processor_seconds = 0;  // with the children that it waited for
};

// The executable that a shell would run for `name`, if any.
std::optional<std::filesystem::path> find_program(const std::string& name);

// Whether some process holds the lock of the run in `folder`.
bool is_training(const std::filesystem::path& folder);

class TrialProcess {
 public:
  // `command[0]` is a path. The child has its own process group, so Ctrl-C does not reach it. If the sweep is killed,
  // the child gets SIGTERM and, if it is launched, a stop file.
  TrialProcess(const std::vector<std::string>& command, const Worker& worker, std::filesystem::path folder,
               bool is_launched);
  // Asks for a stop, and waits.
  ~TrialProcess();
  TrialProcess(const TrialProcess&) = delete;
  TrialProcess& operator=(const TrialProcess&) = delete;

  // Does not wait. Returns the end once the launcher and the trainer have exited. With `stop`, asks them to exit.
  std::optional<ProcessEnd> poll(bool stop);

 private:
  void reap();
  void signal_once(int signal);

  std::filesystem::path folder_;
  pid_t child_ = 0;
  pid_t watcher_ = 0;  // writes the stop file if the sweep is killed; only with a launcher
  Stopwatch age_;
  std::optional<ProcessEnd> end_;
  bool has_stop_file_ = false;
  bool has_signalled_ = false;
};

}  // namespace lathe
