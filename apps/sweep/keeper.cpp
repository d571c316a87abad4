#include "apps/sweep/keeper.h"

#include "apps/train/run_folder.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUndecided = "undecided";

}  // namespace

// A failed trial keeps its checkpoints, from which --retry continues.
void Keeper::add(const Trial& trial) {
  const TrialState state = trial.record.state;
  if (config_.keep_checkpoints == Keeping::all || state == TrialState::failed) return;
  const fs::path folder = config_.out / trial.record.folder;
  if (config_.keep_checkpoints == Keeping::winners && state == TrialState::finished) {
    write_file_atomically(folder / kUndecided, "");
  } else {
    RunFolder(folder).checkpoints().clear();
  }
}

void Keeper::settle(const SweepPlan& plan) {
  for (const auto& [trial, standing] : plan.standings) {
    if (trial->record.state != TrialState::finished || standing == Standing::undecided) continue;
    const fs::path folder = config_.out / trial->record.folder;
    if (!settled_.insert(trial).second || !fs::exists(folder / kUndecided)) continue;
    require_own_folder(folder, trial->record);
    if (standing == Standing::lost && config_.keep_checkpoints != Keeping::all) RunFolder(folder).checkpoints().clear();
    fs::remove(folder / kUndecided);
  }
}

}  // namespace lathe
