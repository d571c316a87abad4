// A lock for file systems that have none: a file that only one process can create, which names its holder and which
// that one rewrites all the time. A dead holder's is taken over: at once on its own host, and elsewhere once the file
// has stood still for long enough. A holder that was only suspended finds that out when it wakes, and exits.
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

  // Null if another process still shows life when patience has run out. Throws InputError if the file cannot be made.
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
