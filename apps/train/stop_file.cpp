#include "apps/train/stop_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>

namespace lathe {

StopFileWatch::StopFileWatch(const std::filesystem::path& folder)
    : watcher_([folder, ended = ended_.get_future()] {
        while (ended.wait_for(std::chrono::milliseconds(500)) == std::future_status::timeout) {
          // Opened each time: otherwise NFS may remember for a minute that the name was absent.
          const int opened = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
          if (opened < 0) continue;
          if (faccessat(opened, kStopFile, F_OK, 0) == 0 && unlinkat(opened, kStopFile, 0) == 0) std::raise(SIGUSR1);
          close(opened);
        }
      }) {}

}  // namespace lathe
