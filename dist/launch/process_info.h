// What /proc tells of another process on this host. All is empty, or 0, for one that is gone or hidden.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace lathe {

struct ProcessInfo {
  std::string name;
  pid_t parent = 0;
  std::vector<std::string> command;
  std::vector<std::string> environment;  // NAME=value
  bool reads_terminal = false;
};

ProcessInfo process_info(pid_t process);

}  // namespace lathe
