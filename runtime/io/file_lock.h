#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>

namespace lathe {

class Lease;

// Keeps other processes out of a folder, by an flock on a file in it. The system drops the lock when its holder dies,
// so the file never has to be deleted. On a file system without locks, it takes a Lease on "<file>.holder"
// instead, which child processes do not inherit.
class FileLock {
 public:
  // A killed holder keeps its lock for a moment, while its memory is freed.
  static constexpr std::chrono::seconds kUsualPatience{2};

  struct Options {
    std::string setting;  // the key that names the folder, for messages: "out"
    std::string if_held;  // what to say if another process has the lock
    std::chrono::seconds patience = kUsualPatience;
    bool is_inherited = false;  // child processes then keep the lock if this process is killed
  };

  // Creates the file. Throws InputError if that fails, or if the lock is still held after `patience`.
  FileLock(const std::filesystem::path& path, const Options& options);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int descriptor_;
  std::unique_ptr<Lease> lease_;
};

}  // namespace lathe
