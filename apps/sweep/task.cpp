#include "apps/sweep/task.h"

#include <fmt/core.h>

#include <algorithm>

#include "apps/sweep/outcome.h"
#include "apps/sweep/overrides.h"
#include "apps/train/log/curves.h"
#include "apps/train/run_folder.h"
#include "dist/checkpoint/manifest.h"
#include "runtime/config/yaml.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSharedHardware = "shared_hardware";

// Allows one second for start-up and saving, which wait for the disk.
bool waited_for_processor(const ProcessEnd& end) { return end.processor_seconds < 0.8 * end.wall_seconds - 1; }

// Where `lathe train` will begin: at the run's last checkpoint, or at the one that the sweep file names.
int64_t saved_tokens(const fs::path& folder, const Trial& trial) {
  const CheckpointStore store = RunFolder(folder).checkpoints();
  const std::vector<int64_t> steps = store.steps();
  const std::optional<fs::path> checkpoint =
      steps.empty() ? std::optional<fs::path>(trial.config().train.resume_from) : store.path_of(steps.back());
  try {
    return checkpoint ? read_manifest(*checkpoint).position.tokens : 0;
  } catch (const InputError&) {
    return 0;  // the trainer reports the damage
  }
}

}  // namespace

Task::Task(Trial& trial, const Leg& leg, const SweepConfig& config, const std::vector<std::string>& prefix,
           const Worker& worker)
    : trial_(trial),
      stem_(leg.to),
      folder_(stem_ != nullptr ? stem_->folder : config.out / trial.record.folder),
      uses_our_cores_(config.placement.launcher.empty() && worker.gpus.empty()) {
  set_aside_if_result_is_lost(folder_);
  own_tokens_ = saved_tokens(folder_, trial);
  if (leg.from != nullptr && own_tokens_ < leg.from->fork.tokens) copy_stem(*leg.from, folder_);
  first_tokens_ = saved_tokens(folder_, trial);
  fs::create_directories(folder_);

  ConfigNode tree = (stem_ != nullptr ? *stem_->trial : trial).tree(folder_);
  if (stem_ != nullptr) {
    merge_config(tree, nest("train.stop_after", ConfigNode::scalar(std::to_string(stem_->fork.step))));
  }
  write_file_atomically(folder_ / kTrialConfig, to_yaml(tree));
  std::vector<std::string> command = prefix;
  command.insert(command.end(), {"train", fs::absolute(folder_ / kTrialConfig).string()});
  command.insert(command.end(), worker.arguments.begin(), worker.arguments.end());
  if (began_as_stem(folder_)) command.emplace_back("--force");  // that stem may have had another budget
  process_.emplace(command, worker, folder_, !config.placement.launcher.empty());

  if (stem_ != nullptr) {
    stem_->state = Stem::State::growing;
  } else {
    trial.record.state = TrialState::running;
    trial.record.shared_hardware |= fs::exists(folder_ / kSharedHardware);
  }
}

void Task::mark_shared_hardware() {
  if (stem_ == nullptr) {
    trial_.record.shared_hardware = true;
  } else if (fs::exists(folder_) && !fs::exists(folder_ / kSharedHardware)) {
    write_file_atomically(folder_ / kSharedHardware, "");
  }
}

bool Task::collect(bool stop, Tally& tally) {
  const std::optional<ProcessEnd> end = process_->poll(stop);
  if (!end) return false;
  TrialRecord& record = trial_.record;
  record.wall_seconds += end->wall_seconds;
  record.processor_seconds += end->processor_seconds;
  if (uses_our_cores_ && waited_for_processor(*end)) mark_shared_hardware();
  const int64_t tokens = std::max(first_tokens_, read_metrics(RunFolder(folder_).metrics_path(), 0).tokens);
  tally.add(*trial_.arm, tokens - first_tokens_, stem_ != nullptr ? 0 : tokens - own_tokens_, end->wall_seconds);

  if (stem_ != nullptr) {
    collect_stem(*end, stop);
  } else if (!read_result(folder_, record)) {
    record.state = stop ? TrialState::pending : TrialState::failed;
    record.cause = stop ? "" : cause_of_failure(folder_, *end);
  }
  return true;
}

// The trials above a broken stem take its steps themselves, and so diverge or fail as they would without a trunk.
void Task::collect_stem(const ProcessEnd& end, bool stop) {
  stem_->state = stem_->is_intact() ? Stem::State::ready : stop ? Stem::State::missing : Stem::State::broken;
  if (stem_->state != Stem::State::broken || RunFolder(folder_).has_status(RunStatus::diverged)) return;
  warn(fmt::format("the trunk of {} failed, so its trials go on without it: {}", describe(stem_->trial->record),
                   cause_of_failure(folder_, end)));
}

}  // namespace lathe
