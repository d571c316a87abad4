#include "runtime/io/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <thread>
#include <utility>

#include "runtime/base/require.h"
#include "runtime/io/confine.h"
#include "runtime/io/lease.h"

namespace lathe {

FileLock::FileLock(const std::filesystem::path& path, const Options& options) {
  remove_link(path);
  descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | (options.is_inherited ? 0 : O_CLOEXEC), 0666);
  const std::string folder = path.parent_path().string();
  if (descriptor_ < 0) {
    reject("{}: cannot write in {}: {}; choose another", options.setting, folder, std::strerror(errno));
  }
  const auto deadline = std::chrono::steady_clock::now() + options.patience;
  while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      close(std::exchange(descriptor_, -1));
      lease_ = Lease::take(path.string() + ".holder", options.patience);
      if (!lease_) reject("{}: {}", options.setting, options.if_held);
      return;
    }
    if (std::chrono::steady_clock::now() >= deadline) {
      close(descriptor_);
      reject("{}: {}", options.setting, options.if_held);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// Closing alone would leave an inherited lock with any daemon that a launcher started.
FileLock::~FileLock() {
  if (lease_) return;
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

}  // namespace lathe
