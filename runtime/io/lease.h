// A lock for file systems without flock. The holder creates a file with its process id, and rewrites it regularly.
// Another process takes over if the holder has died on the same host, or if the file has not changed for `term`.
// A holder that was only suspended notices the takeover when it wakes, and exits.
#pragma once

#include <chrono>
#include <filesystem>
#include <future>
#include <memory>
#include <string>
#include <thread>

namespace lathe {

class Lease {
 public:
  static constexpr std::chrono::milliseconds kUsualTerm{30'000};

  // Null if another process still renews the lease after `patience`. Throws InputError if the file cannot be made.
  static std::unique_ptr<Lease> take(const std::filesystem::path& path, std::chrono::milliseconds patience,
                                     std::chrono::milliseconds term = kUsualTerm);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

 private:
  Lease(std::filesystem::path path, std::chrono::milliseconds interval);

  std::filesystem::path path_;
  std::promise<void> released_;
  std::thread renewer_;
};

}  // namespace lathe
