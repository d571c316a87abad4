// A file in the run folder stops the run. That works under any launcher and from any host.
#pragma once

#include <filesystem>
#include <future>
#include <thread>

namespace lathe {

inline constexpr const char* kStopFile = "lathe.stop";

// When the file appears in `folder`, this removes it and raises SIGUSR1. See catch_stop_request().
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
