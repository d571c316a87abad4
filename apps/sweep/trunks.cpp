#include "apps/sweep/trunks.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <span>

#include "apps/train/log/step_log.h"
#include "apps/train/run_folder.h"
#include "runtime/base/error.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using State = Stem::State;

constexpr const char* kTrunks = "trunks";
constexpr const char* kOrigin = "from_trunk";

// The stems that the trial has in common: its own, and those of smaller budgets.
std::span<Stem> stems_up_to(const Trial& trial, std::vector<Stem>& trunk) {
  const auto own = std::ranges::find(trunk, &trial, &Stem::trial);
  return {trunk.begin(), own == trunk.end() ? own : own + 1};
}

// Seen from outside, so that a dry run need not read the checkpoint.
bool has_reached_fork(const Stem& stem) {
  const RunFolder run(stem.folder);
  return run.has_status(RunStatus::stopped) && holds_checkpoint(run.checkpoints().path_of(stem.fork.step));
}

// The last of the stems that is ready and intact, if any. It discards those that have been damaged or deleted.
Stem* longest_intact(std::span<Stem> stems) {
  for (size_t i = stems.size(); i-- > 0;) {
    if (stems[i].state != State::ready) continue;
    if (stems[i].is_intact()) return &stems[i];
    fs::remove_all(stems[i].folder);
    stems[i].state = State::missing;
  }
  return nullptr;
}

}  // namespace

bool Stem::is_intact() const {
  const RunFolder run(folder);
  try {
    return has_reached_fork(*this) && StepLog::find_tail(run.metrics_path(), fork.step).step == fork.step &&
           run.checkpoints().open(fork.step).run().position.tokens == fork.tokens;
  } catch (const InputError&) {
    return false;
  }
}

std::vector<Stem>& Trunks::trunk_of(const Trial& trial) {
  const auto [entry, is_new] = trunks_.try_emplace({trial.arm, trial.point, trial.record.seed});
  std::vector<Stem>& trunk = entry->second;
  if (!is_new) return trunk;
  for (const Fork& fork : find_forks(*trial.arm, trial.point).by_budget) {
    const Trial& owner =
        planner_.trial_at(*trial.arm, trial.point, trial.arm->budgets[trunk.size()], trial.record.seed);
    const fs::path below_trials = fs::path(folder_of(owner.record)).lexically_relative("trials");
    Stem& stem = trunk.emplace_back(Stem{&owner, fork, config_.out / kTrunks / below_trials});
    require_own_folder(stem.folder, owner.record);
    if (has_reached_fork(stem)) stem.state = State::ready;
  }
  return trunk;
}

std::optional<Leg> Trunks::next_leg(const Trial& trial, const SweepPlan& plan) {
  if (!RunFolder(config_.out / trial.record.folder).checkpoints().steps().empty()) return Leg{};
  std::vector<Stem>& trunk = trunk_of(trial);
  const std::span<Stem> common = stems_up_to(trial, trunk);
  for (size_t i = common.size(); i-- > 0 && common[i].state != State::ready;) {
    if (common[i].state == State::growing) return std::nullopt;
  }
  Leg leg{longest_intact(common)};
  if (std::ranges::count(common, State::broken, &Stem::state) > 0) return leg;

  // The run stops at each fork that another budget may need: a smaller one's, or its own for a larger one.
  const auto is_needed = [&](const Stem& stem) { return plan.may_need(*stem.trial); };
  for (Stem& stem : common.subspan(leg.from != nullptr ? leg.from - common.data() + 1 : 0)) {
    const bool is_own = stem.trial == &trial;
    if (is_own ? std::ranges::any_of(std::span(trunk).subspan(common.size()), is_needed) : is_needed(stem)) {
      leg.to = &stem;
      break;
    }
  }
  return leg;
}

std::vector<int64_t> Trunks::tokens_to_train(const SweepPlan& plan) {
  std::vector<int64_t> tokens;
  tokens.reserve(plan.trials.size());
  for (const Trial* trial : plan.trials) {
    int64_t& left = tokens.emplace_back(0);
    if (trial->record.has_ended()) continue;
    left = trial->record.tokens;
    for (const Stem& stem : stems_up_to(*trial, trunk_of(*trial))) {
      const bool is_planned = stem.trial != trial && plan.standings.contains(stem.trial) && plan.may_need(*stem.trial);
      if (is_planned || stem.state == State::ready) left = trial->record.tokens - stem.fork.tokens;
    }
  }
  return tokens;
}

int64_t Trunks::count_independent(const SweepPlan& plan) {
  std::set<const Trial*> firsts;
  for (const Trial* trial : plan.trials) {
    if (trial->record.has_ended()) continue;
    const std::vector<Stem>& trunk = trunk_of(*trial);
    firsts.insert(trunk.empty() ? trial : trunk.front().trial);
  }
  return std::ssize(firsts);
}

bool Trunks::has_stem(const Trial& trial) {
  const std::vector<Stem>& trunk = trunk_of(trial);
  return !trunk.empty() && trunk.back().trial != &trial;
}

void Trunks::prune(const SweepPlan& plan) {
  if (config_.keep_checkpoints == Keeping::all || !fs::exists(config_.out / kTrunks)) return;
  std::error_code not_empty;
  for (const Trial* trial : plan.trials) {
    std::vector<Stem>& trunk = trunk_of(*trial);
    for (size_t i = trunk.size(); i-- > 0 && !plan.may_need(*trunk[i].trial) && trunk[i].state != State::growing;) {
      if (fs::remove_all(trunk[i].folder) > 0) fs::remove(trunk[i].folder.parent_path(), not_empty);
      trunk[i].state = State::missing;
    }
  }
  if (!fs::is_symlink(config_.out / kTrunks)) fs::remove(config_.out / kTrunks, not_empty);
}

// A checkpoint's files never change, so hard links serve as copies where the file system has them.
void copy_stem(const Stem& stem, const fs::path& folder) {
  constexpr fs::copy_options kAll = fs::copy_options::recursive | fs::copy_options::skip_symlinks;
  const fs::path partial = folder.string() + ".partial";
  fs::remove_all(partial);
  fs::create_directories(partial);
  const fs::path checkpoints = RunFolder(stem.folder).checkpoints().path_of(0).parent_path();
  for (const fs::directory_entry& listed : fs::directory_iterator(stem.folder)) {
    const fs::path& entry = listed.path();
    const fs::path copy = partial / entry.filename();
    std::error_code no_links;
    if (entry == checkpoints) fs::copy(entry, copy, kAll | fs::copy_options::create_hard_links, no_links);
    if (entry != checkpoints || no_links) fs::copy(entry, copy, kAll | fs::copy_options::skip_existing);
  }
  write_file_atomically(partial / kOrigin, fmt::format("step {}\n", stem.fork.step));
  fs::remove_all(folder);
  publish(partial, folder);
}

bool began_as_stem(const fs::path& folder) { return fs::exists(folder / kOrigin); }

}  // namespace lathe
