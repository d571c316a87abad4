// A child process. It is in a process group of its own, so a Ctrl-C reaches it only as this process passes it on.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/train/log/progress.h"

namespace lathe {

struct ProcessEnd {
  int status = 0;  // of its exit
  int signal = 0;  // that killed it, if one did
  double wall_seconds = 0;
  double processor_seconds = 0;  // with the children that it waited for
};

class ChildProcess {
 public:
  // `command[0]` is a path. The child's output is appended to `log`. It gets SIGTERM if this process dies.
  ChildProcess(const std::vector<std::string>& command, const std::map<std::string, std::string>& environment,
               const std::filesystem::path& log);
  // Sends SIGUSR1, on which `lathe train` saves and stops, and waits.
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Signals its group, the first time that it is called.
  void request_stop(int signal);
  // Does not wait. Returns the end once.
  std::optional<ProcessEnd> poll();

 private:
  pid_t id_ = 0;
  bool is_stopping_ = false;
  Stopwatch age_;
};

// A process that creates `file` if this one is killed while the object lives.
class DeathNotice {
 public:
  explicit DeathNotice(const std::filesystem::path& file);
  ~DeathNotice();
  DeathNotice(const DeathNotice&) = delete;
  DeathNotice& operator=(const DeathNotice&) = delete;

 private:
  pid_t id_ = 0;
};

// The executable that a shell would run for `name`, if any.
std::optional<std::filesystem::path> find_program(const std::string& name);

}  // namespace lathe
