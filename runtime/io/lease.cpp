#include "runtime/io/lease.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <utility>

#include "runtime/base/require.h"
#include "runtime/host/blocked_signals.h"
#include "runtime/io/confine.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// Opening it anew each time makes a network file system show the latest content.
std::string first_line(const fs::path& path) {
  std::string line(256, '\0');
  std::ifstream(path).getline(line.data(), std::ssize(line));
  return line.erase(line.find('\0'));
}

// Identifies the boot and the PID namespace, within which process ids are unique. Empty if that is unknown.
std::string this_host() {
  std::error_code unknown;
  const std::string processes = fs::read_symlink("/proc/self/ns/pid", unknown);
  const std::string boot = first_line("/proc/sys/kernel/random/boot_id");
  return processes.empty() || boot.empty() ? "" : boot + "/" + processes;
}

// A lease's line is "PROCESS HOST RENEWALS".
std::string this_holder() { return fmt::format("{} {} ", getpid(), this_host()); }

bool has_died_here(const std::string& line) {
  pid_t process = 0;
  std::string host;
  std::istringstream(line) >> process >> host;
  return process > 0 && !host.empty() && host == this_host() && kill(process, 0) != 0 && errno == ESRCH;
}

// Returns 0, or the errno.
int write_line(const fs::path& path, int flags, int64_t renewals) {
  const std::string line = fmt::format("{}{}\n", this_holder(), renewals);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | flags, 0666);
  if (descriptor < 0) return errno;
  const int code = write(descriptor, line.data(), line.size()) < 0 ? errno : 0;
  close(descriptor);
  return code;
}

void renew(const fs::path& path, int64_t renewals) {
  const std::string line = first_line(path);
  if (line.empty() || line.starts_with(this_holder())) {
    write_line(path, line.empty() ? O_CREAT | O_EXCL : 0, renewals);
    return;
  }
  // Unwinding would write to the folder, which is no longer ours.
  std::fprintf(stderr, "error: another lathe process took %s while this one was suspended, so this one ends\n",
               path.parent_path().c_str());
  std::_Exit(1);
}

}  // namespace

std::unique_ptr<Lease> Lease::take(const fs::path& path, std::chrono::milliseconds patience,
                                   std::chrono::milliseconds term) {
  const auto interval = term / 60;
  const auto deadline = Clock::now() + patience;
  remove_link(path);
  std::string seen = first_line(path);
  for (auto seen_since = Clock::now();; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    const int code = write_line(path, O_CREAT | O_EXCL, 0);
    if (code == 0) {
      // Another process may have been about to remove the same dead lease, and so have removed this one.
      std::this_thread::sleep_for(interval / 5);
      if (first_line(path).starts_with(this_holder())) return std::unique_ptr<Lease>(new Lease(path, interval));
      continue;
    }
    if (code != EEXIST) reject("cannot write {}: {}", path.string(), std::strerror(code));

    const std::string line = first_line(path);
    if (has_died_here(line) || (line == seen && Clock::now() - seen_since > term)) {
      if (unlink(path.c_str()) != 0 && errno != ENOENT) {
        reject("cannot remove {}: {}", path.string(), std::strerror(errno));
      }
    } else if (line != seen) {
      if (!line.empty() && Clock::now() >= deadline) return nullptr;
      seen = line;
      seen_since = Clock::now();
    }
  }
}

Lease::Lease(fs::path path, std::chrono::milliseconds interval)
    : path_(std::move(path)), renewer_([this, interval, released = released_.get_future()] {
        const BlockedSignals blocked;  // they are for the program's other threads
        for (int64_t count = 1; released.wait_for(interval) != std::future_status::ready; ++count) renew(path_, count);
      }) {}

Lease::~Lease() {
  released_.set_value();
  renewer_.join();
  if (first_line(path_).starts_with(this_holder())) unlink(path_.c_str());
}

}  // namespace lathe
