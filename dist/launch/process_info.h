// What /proc says about another process on this host. The fields are empty, or 0, if it is gone or hidden.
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
