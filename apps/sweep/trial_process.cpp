#include "apps/sweep/trial_process.h"

#include <chrono>
#include <csignal>
#include <fstream>
#include <string_view>
#include <thread>
#include <utility>

#include "apps/sweep/outcome.h"
#include "apps/train/run_folder.h"
#include "apps/train/stop_file.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/io/confine.h"
#include "runtime/io/file_lock.h"

namespace lathe {

namespace fs = std::filesystem;

bool is_training(const fs::path& folder) {
  constexpr const char* kHeld = "another process trains here";
  const fs::path path = folder / "lathe.lock";
  if (std::error_code unreachable; !fs::exists(path, unreachable)) return false;
  try {
    const FileLock lock(path, {.setting = "out", .if_held = kHeld, .patience = std::chrono::seconds(0)});
    return false;
  } catch (const InputError& error) {
    return std::string_view(error.what()).find(kHeld) != std::string_view::npos;
  }
}

TrialProcess::TrialProcess(const std::vector<std::string>& command, const Slot& slot, fs::path folder, bool is_launched)
    : folder_(std::move(folder)) {
  fs::remove(folder_ / kStopFile);  // from a stop that no trainer saw
  if (is_launched) notice_.emplace(folder_ / kStopFile);
  child_.emplace(command, slot.environment, folder_ / kTrialLog);
}

TrialProcess::~TrialProcess() {
  try {
    while (!poll(true)) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

std::optional<ProcessEnd> TrialProcess::poll(bool stop) {
  if (!end_) end_ = child_->poll();
  if (!end_ && !stop) return std::nullopt;
  if (!notice_) {
    child_->request_stop(SIGUSR1);
    return end_;
  }
  const bool has_trainer = is_training(folder_);
  if (end_ && !has_trainer) return end_;
  if (!has_asked_) {
    remove_link(folder_ / kStopFile);
    has_asked_ = std::ofstream(folder_ / kStopFile).is_open();
  }
  if (has_trainer && has_asked_) return std::nullopt;

  // Every launcher ends its ranks on SIGTERM, but some at once. That is right only while they have nothing to save,
  // and another host's lock may not show here.
  child_->request_stop(RunFolder(folder_).has_status(RunStatus::running) ? SIGUSR1 : SIGTERM);
  return std::nullopt;
}

}  // namespace lathe
