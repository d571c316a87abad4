#include "apps/sweep/planner.h"

#include <algorithm>
#include <set>

#include "apps/train/config_file.h"
#include "apps/train/run_data.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"

namespace lathe {

namespace fs = std::filesystem;

bool SweepPlan::may_need(const Trial& trial) const {
  return !trial.record.has_ended() &&
         (standings.contains(&trial) || !settled.contains({trial.arm, trial.record.tokens}));
}

bool SweepPlan::may_grow(const SweepConfig& config) const {
  return std::ranges::any_of(config.arms, [&](const Arm& arm) {
    return arm.space.method == SearchMethod::coordinate && !arm.space.axes.empty() &&
           std::ranges::any_of(arm.budgets, [&](int64_t tokens) { return !settled.contains({&arm, tokens}); });
  });
}

Planner::Planner(const SweepConfig& config, bool needs_data) : config_(config), needs_data_(needs_data) {
  for (const Arm& arm : config.arms) {
    for (size_t axis = 0; axis < arm.space.axes.size(); ++axis) {
      if (!is_under(arm.space.axes[axis].key(), {"data"})) continue;
      Point point = arm.space.start;
      for (point[axis] = 0; point[axis] < arm.space.axes[axis].listed(); ++point[axis]) {
        data_checksums(arm, point, arm.budgets.back());
      }
    }
    data_checksums(arm, arm.space.start, arm.budgets.back());
  }
  if (config.sizes.size() > 1) require_distinct_sizes();
}

// A size's name is not in the checksum, so two that are alike would claim the same trials.
void Planner::require_distinct_sizes() {
  std::map<std::string, std::string> sizes;
  for (const Arm& arm : config_.arms) {
    for (const int64_t tokens : arm.budgets) {
      const Point& start = arm.space.start;
      const std::string checksum = checksum_of(arm, arm.tree_at(start, tokens), 0, data_checksums(arm, start, tokens));
      if (const auto [other, is_new] = sizes.try_emplace(checksum, arm.size); !is_new) {
        reject(
            "sweep.sizes: {} and {} are the same for the arm {}; let them differ in a key that neither the arm nor the "
            "command line sets",
            other->second, arm.size, arm.name);
      }
    }
  }
}

void Planner::take_over_record(bool retry_failed) {
  if (!holds_sweep(config_.out)) return;
  const SweepRecord record = read_sweep_record(config_.out);
  earlier_ = record.trials;
  earlier_.insert(earlier_.end(), record.retired.begin(), record.retired.end());
  // A user deletes a trial's folder to run it again.
  std::erase_if(earlier_, [&](const TrialRecord& trial) { return !fs::exists(config_.out / trial.folder); });
  for (TrialRecord& trial : earlier_) {
    earlier_places_.try_emplace(trial.config_checksum, &trial - earlier_.data());
    if (trial.state != TrialState::running && !(retry_failed && trial.state == TrialState::failed)) continue;
    trial.state = TrialState::pending;
    trial.cause.clear();
  }
}

const std::string& Planner::data_checksums(const Arm& arm, const Point& point, int64_t tokens) {
  RunConfig config = arm.config_at(point, tokens);
  const std::optional<std::string> start = config.train.resume_from ? config.train.resume_from : config.init_from;
  const TrainConfig& train = config.train;
  const auto [entry, is_new] = data_.try_emplace(
      fmt::format("{} {} {} {} {}", to_yaml(*config.resolved.find("data"), true), start.value_or(""),
                  train.document_mask, train.end_of_text.value_or(-1), train.eval_choices.value_or("")));
  if (!is_new) return entry->second;
  try {
    if (start) entry->second = weights_checksum(*start);
    const RunData data = open_run_data(config);
    if (!holds_sweep(config_.out)) require_held_out(config, data);
    for (const auto& [key, checksum] : data.checksums()) entry->second += checksum + " ";
  } catch (const InputError& error) {
    if (needs_data_) throw;
    warn(fmt::format("the sweep would stop here: {}", error.what()));
  }
  return entry->second;
}

Trial& Planner::trial_at(const Arm& arm, const Point& point, int64_t tokens, int64_t seed) {
  const auto [entry, is_new] = trials_.try_emplace({&arm, point, tokens, seed});
  Trial& trial = entry->second;
  if (!is_new) return trial;

  const std::string& data = data_checksums(arm, point, tokens);
  const std::string checksum = checksum_of(arm, arm.tree_at(point, tokens), seed, data);
  const auto earlier = earlier_places_.find(checksum);
  trial = {&arm, point, earlier != earlier_places_.end() ? earlier_[earlier->second] : TrialRecord()};
  TrialRecord& record = trial.record;
  record.arm = arm.name;
  record.size = arm.size;
  record.seed = seed;
  record.tokens = tokens;
  record.values = arm.values_at(point);
  record.role = seed == config_.seeds[0] ? TrialRole::tuning : TrialRole::repeat;
  record.config_checksum = checksum;
  if (record.folder.empty()) record.folder = folder_of(record);
  return trial;
}

bool Planner::is_valid(const Arm& arm, const Point& point, int64_t tokens) {
  const auto [entry, is_new] = is_valid_.try_emplace({&arm, point, tokens});
  if (is_new) entry->second = arm.accepts(point, tokens);
  return entry->second;
}

// Absent until the search at the size before is done, so that the order in which trials end does not matter.
std::optional<Point> Planner::start_of(const Arm& arm, size_t budget, const SweepPlan& plan) {
  const SearchSpace& space = arm.space;
  if (arm.size == config_.arms.front().size || space.method == SearchMethod::grid || space.axes.empty()) {
    return space.start;
  }
  const Arm& smaller = *(&arm - 1);
  const auto search = plan.settled.find({&smaller, corresponding_budget(arm, budget, smaller)});
  if (search == plan.settled.end()) return std::nullopt;
  const std::optional<Point>& winner = search->second;
  return winner && is_valid(arm, *winner, arm.budgets[budget]) ? *winner : space.start;
}

void Planner::replay_search_from(const Point& start, const Arm& arm, int64_t tokens, std::optional<double> assumed_loss,
                                 SweepPlan& plan) {
  const int64_t tuning_seed = config_.seeds[0];
  const auto loss_at = [&](const Point& point) -> std::optional<double> {
    const TrialRecord& trial = trial_at(arm, point, tokens, tuning_seed).record;
    return trial.has_ended() ? trial.loss.value_or(kInfinity) : assumed_loss;
  };
  const auto add = [&](const Point& point, int64_t seed, Standing standing) {
    plan.standings[plan.trials.emplace_back(&trial_at(arm, point, tokens, seed))] = standing;
  };
  SearchSpace space = arm.space;
  space.start = start;
  const SearchState search =
      replay_search(space, loss_at, [&](const Point& point) { return is_valid(arm, point, tokens); });

  // A search ends within its threshold of the lowest loss that it has seen.
  double lowest = kInfinity;
  for (const Point& point : search.points) lowest = std::min(lowest, loss_at(point).value_or(kInfinity));
  for (const Point& point : search.points) {
    const bool is_beaten = search.is_done || lowest < loss_at(point).value_or(-kInfinity) - space.threshold;
    add(point, tuning_seed, point == search.best ? Standing::won : is_beaten ? Standing::lost : Standing::undecided);
  }
  if (search.is_done) plan.settled[{&arm, tokens}] = search.best;
  if (!search.best) return;

  const std::string& folder = trial_at(arm, *search.best, tokens, tuning_seed).record.folder;
  plan.record.arms.back().winners.push_back({tokens, folder, search.edges, arm.size});
  for (const int64_t seed : config_.seeds) {
    if (seed != tuning_seed) add(*search.best, seed, Standing::won);
  }
}

SweepPlan Planner::replay(std::optional<double> assumed_loss) {
  SweepPlan plan;
  SweepRecord& record = plan.record;
  std::set<int64_t> budgets;
  for (const Arm& arm : config_.arms) {
    if (arm.size == config_.arms.front().size) record.arms.push_back({arm.name, {}});
    budgets.insert(arm.budgets.begin(), arm.budgets.end());
    for (size_t budget = 0; budget < arm.budgets.size(); ++budget) {
      const std::optional<Point> start = start_of(arm, budget, plan);
      if (start) replay_search_from(*start, arm, arm.budgets[budget], assumed_loss, plan);
    }
  }
  record.budgets.assign(budgets.begin(), budgets.end());
  record.sizes = config_.sizes;
  record.seeds = config_.seeds;
  record.carries_keys = config_.carries_keys;
  record.target = config_.target;

  std::set<std::string> listed;
  for (const Trial* trial : plan.trials) {
    record.trials.push_back(trial->record);
    listed.insert(trial->record.config_checksum);
  }
  record.is_complete = std::ranges::all_of(record.trials, &TrialRecord::has_ended);
  for (const TrialRecord& trial : earlier_) {
    if (!listed.contains(trial.config_checksum)) record.retired.push_back(trial);
  }
  return plan;
}

}  // namespace lathe
