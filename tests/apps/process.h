#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/temp_dir.h"

namespace lathe {

using Words = std::vector<std::string>;

struct Outcome {
  int status = 0;  // the exit status, or minus the signal that killed it
  std::string out;
  std::string err;
};

struct Launch {
  Words environment{};             // NAME=value
  int64_t max_file_bytes = 0;      // stands in for a full disk
  std::optional<int> stdout_to{};  // a descriptor, in place of capturing
  Words launcher{};                // a program and its arguments, to which the command line is added
  std::string program = "lathe";   // beside the test executable
};

// The lathe command, started in a folder. It is killed at the end of the scope.
class Process {
 public:
  Process(const std::filesystem::path& folder, Words arguments, const Launch& launch = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // Polls until the condition holds. False if the process ended first.
  bool wait_until(const std::function<bool()>& condition);
  Outcome wait();
  Outcome stop(int signal);

 private:
  bool has_ended(int wait_flags);

  TempDir capture_;
  pid_t id_ = -1;
  std::optional<int> status_;
};

}  // namespace lathe
