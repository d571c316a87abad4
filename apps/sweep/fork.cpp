#include "apps/sweep/fork.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/train/config_file.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

int64_t steps_before_decay(const Schedule& schedule) {
  if (schedule.kind == Schedule::Kind::constant) return schedule.total_steps;
  if (schedule.kind != Schedule::Kind::wsd) return 0;
  return schedule.total_steps - std::llround(schedule.decay_fraction * static_cast<double>(schedule.total_steps));
}

// Schedules count full batches, which under a ramp are not the run's steps. The last step is never shared, since it
// validates.
Fork fork_of(const RunConfig& config) {
  const int64_t full_steps = std::min(steps_before_decay(config.schedule),
                                      steps_before_decay(config.fallback_schedule.value_or(config.schedule)));
  const BatchSizes batches = config.train.batch_sizes();
  const int64_t step =
      std::min(batches.steps_until(0, full_steps * config.train.tokens_per_step()), config.train.steps - 1);
  return {step, batches.tokens_after(0, step)};
}

// What keeps `longer` from taking the first steps of `shorter`. Empty if nothing does.
std::string obstacle_between(const RunConfig& shorter, const RunConfig& longer) {
  if (shorter.train.resume_from) return "they branch from train.resume_from, and so share its steps already";
  if (shorter.fallback_schedule && steps_before_decay(*shorter.fallback_schedule) == 0) {
    return "schedule.fallback decays from the start; make it wsd too, or remove it";
  }
  if (fork_of(shorter).step == 0) return "the smallest decays from its first step; lower schedule.decay_fraction";

  const auto warmups = [](const RunConfig& run) {
    return std::pair(run.schedule.warmup_steps, run.fallback_schedule.value_or(run.schedule).warmup_steps);
  };
  if (warmups(shorter) != warmups(longer)) {
    const bool is_main = warmups(shorter).first != warmups(longer).first;
    return fmt::format("{0}.warmup_fraction gives each another warm-up; replace it by {0}.warmup_steps, such as {1}",
                       is_main ? "schedule" : "schedule.fallback",
                       is_main ? warmups(shorter).first : warmups(shorter).second);
  }
  // In a resolved tree, a key's schedule has `steps` in place of a `fraction`.
  std::map<std::string, ConfigNode> theirs = flatten_config(longer.resolved);
  for (const auto& [key, value] : flatten_config(shorter.resolved)) {
    if (key == "train.steps" || key == "train.tokens" || to_yaml(value, true) == to_yaml(theirs[key], true)) continue;
    return fmt::format("{} follows the run's length; give it outright, and not as a fraction", key);
  }
  return "";
}

}  // namespace

Forks find_forks(const Arm& arm, const Point& point) {
  if (arm.budgets.size() < 2) return {};
  // A search may reach values that only some of the budgets allow.
  if (!std::ranges::all_of(arm.budgets, [&](int64_t tokens) { return arm.accepts(point, tokens); })) return {};
  const RunConfig smallest = arm.config_at(point, arm.budgets.front());
  if (smallest.schedule.kind != Schedule::Kind::wsd) return {};
  Forks forks;
  for (const int64_t tokens : arm.budgets) {
    const RunConfig config = arm.config_at(point, tokens);
    if (std::string obstacle = obstacle_between(smallest, config); !obstacle.empty()) return {{}, std::move(obstacle)};
    forks.by_budget.push_back(fork_of(config));
  }
  return forks;
}

}  // namespace lathe
