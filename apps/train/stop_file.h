// Stops a run through its folder, which reaches it under any launcher and from any host.
#pragma once

#include <filesystem>
#include <future>
#include <thread>

namespace lathe {

inline constexpr const char* kStopFile = "lathe.stop";

// While it lives, that file in `folder` is removed, and sends this process SIGUSR1. See catch_stop_request().
class StopFileWatch {
 public:
  explicit StopFileWatch(const std::filesystem::path& folder);
  ~StopFileWatch() { ended_.set_value(); }
  StopFileWatch(const StopFileWatch&) = delete;
  StopFileWatch& operator=(const StopFileWatch&) = delete;

 private:
  std::promise<void> ended_;
  std::jthread watcher_;
};

}  // namespace lathe
