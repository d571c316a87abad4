#include "apps/sweep/runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "apps/sweep/outcome.h"
#include "apps/terminal.h"
#include "apps/train/signals.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// Tuning trials go before repeats, and earlier sizes before later ones, since more trials depend on them. Long trials
// go before short ones.
std::list<Trial*> waiting_trials(const SweepPlan& plan) {
  std::vector<Trial*> waiting = plan.trials;
  std::erase_if(waiting, [](const Trial* trial) { return trial->record.state != TrialState::pending; });
  std::ranges::stable_sort(waiting, {}, [&](const Trial* trial) {
    const TrialRecord& record = trial->record;
    return std::tuple(record.role, std::ranges::find(plan.record.sizes, record.size), -record.tokens);
  });
  return {waiting.begin(), waiting.end()};
}

std::string describe_result(const TrialRecord& record, const fs::path& out) {
  std::string result = fmt::format("{}: {}", name_of(record.state), record.cause);
  if (record.loss) result = fmt::format("loss {:.4f} in {}", *record.loss, format_duration(record.wall_seconds));
  if (record.state == TrialState::failed) result += "; see " + (out / record.folder / kTrialLog).string();
  return fmt::format("{}: {}", describe(record), result);
}

std::string describe_result(const Stem& stem) {
  const TrialRecord& record = stem.trial->record;
  return fmt::format("{}: the trunk {} step {}", describe(record),
                     stem.state == Stem::State::ready ? "has reached" : "ended before", stem.fork.step);
}

}  // namespace

Runner::Runner(const SweepConfig& config, Planner& planner)
    : config_(config), planner_(planner), prefix_(config.placement.launcher), workers_(make_workers(config, 1)) {
  if (!prefix_.empty()) {
    const std::optional<fs::path> launcher = find_program(prefix_[0]);
    if (!launcher) reject("sweep.launcher: cannot find the program {}; install it, or give its path", prefix_[0]);
    prefix_[0] = launcher->string();
  }
  prefix_.push_back(fs::read_symlink("/proc/self/exe").string());
}

SweepRecord Runner::run() {
  using namespace std::chrono_literals;
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, children cannot be waited for
  review();
  workers_ = make_workers(config_, trunks_.count_independent(planner_.forecast()));
  tasks_.resize(workers_.size());
  print_text(labelled("trials",
                      fmt::format("{} have ended, and at least {} are to run, {}{}", ended_, foreseen_ - ended_,
                                  describe(workers_, config_.placement), may_grow_ ? "; a search may add more" : "")));
  if (const size_t retired = plan_.record.retired.size(); retired > 0) {
    print_text(labelled("retired", fmt::format("{} of the earlier trials; their folders stay", retired)));
  }

  const auto is_busy = [&] { return std::ranges::any_of(tasks_, [](const auto& task) { return task != nullptr; }); };
  while (is_busy() || (!plan_.record.is_complete && stop_signal() == nullptr)) {
    collect_tasks();
    const bool lacks_work = stop_signal() == nullptr && !start_tasks();
    if (changes_ > 0 && (lacks_work || is_review_due())) {
      review();
    } else {
      std::this_thread::sleep_for(20ms);
    }
  }
  if (changes_ > 0) review();
  return plan_.record;
}

// A review takes time in proportion to the trials, so a large sweep lets a share of them change in between. Its cost
// for each trial then stays the same. A kill loses no result by that, since the trials' folders have them.
bool Runner::is_review_due() const {
  constexpr int64_t kShare = 32;
  constexpr double kMostSeconds = 30;
  return changes_ * kShare >= std::ssize(plan_.trials) || since_review_.seconds() > kMostSeconds;
}

void Runner::review() {
  plan_ = planner_.plan();
  waiting_ = waiting_trials(plan_);
  keeper_.settle(plan_);
  trunks_.prune(plan_);
  write_sweep_record(config_.out, plan_.record);

  const SweepPlan forecast = planner_.forecast();
  foreseen_ = std::ssize(forecast.trials);
  ended_ = std::ranges::count_if(forecast.record.trials, &TrialRecord::has_ended);
  may_grow_ = plan_.may_grow(config_);
  estimate_time_left(forecast);
  changes_ = 0;
  since_review_ = {};
}

// The workers share the work evenly, unless one trial takes longer than that.
void Runner::estimate_time_left(const SweepPlan& forecast) {
  std::map<const Trial*, double> spent;
  for (const std::unique_ptr<Task>& task : tasks_) {
    if (task) spent[task->stem() != nullptr ? task->stem()->trial : &task->trial()] = task->seconds();
  }
  const std::vector<int64_t> tokens = trunks_.tokens_to_train(forecast);
  double total = 0;
  double longest = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::optional<double> seconds = tally_.seconds_for(*forecast.trials[i]->arm, tokens[i]);
    if (!seconds) return;
    const double left = std::max(0.0, *seconds - spent[forecast.trials[i]]);
    total += left;
    longest = std::max(longest, left);
  }
  seconds_left_ = std::max(longest, total / static_cast<double>(workers_.size()));
}

bool Runner::start_tasks() {
  for (auto next = waiting_.begin();;) {
    const auto free = std::ranges::find_if(tasks_, [](const auto& task) { return task == nullptr; });
    if (free == tasks_.end() || next == waiting_.end()) return free == tasks_.end();
    next = try_to_start(**next, free - tasks_.begin()) ? waiting_.erase(next) : std::next(next);
  }
}

bool Runner::try_to_start(Trial& trial, size_t worker) {
  const auto is_taken = [](const fs::path& folder) {  // by a process that has outlived a killed sweep
    if (!is_training(folder)) return false;
    warn(fmt::format("another process is training {}; waiting until it has gone", folder.string()));
    return true;
  };
  const fs::path folder = config_.out / trial.record.folder;
  require_own_folder(folder, trial.record);
  if (is_taken(folder)) return false;
  if (read_result(folder, trial.record)) {  // it ended after its sweep was killed
    ++changes_;
    finish_trial(trial);
    show_progress(describe_result(trial.record, config_.out));
    return true;
  }
  const std::optional<Leg> leg = trunks_.next_leg(trial, plan_);
  if (!leg || (leg->to != nullptr && is_taken(leg->to->folder))) return false;

  auto task = std::make_unique<Task>(trial, *leg, config_, prefix_, workers_[worker]);
  for (size_t other = 0; other < tasks_.size(); ++other) {
    if (!tasks_[other] || workers_[other].gpus != workers_[worker].gpus) continue;
    task->mark_shared_hardware();
    tasks_[other]->mark_shared_hardware();
  }
  tasks_[worker] = std::move(task);
  ++changes_;
  return leg->to == nullptr;
}

void Runner::collect_tasks() {
  for (std::unique_ptr<Task>& slot : tasks_) {
    const bool stops = stop_signal() != nullptr;
    if (!slot || !slot->collect(stops, tally_)) continue;
    const std::unique_ptr<Task> task = std::move(slot);
    const Stem* stem = task->stem();
    const bool has_result = stem == nullptr && task->trial().record.has_ended();
    ++changes_;
    if (has_result) finish_trial(task->trial());
    if (is_review_due() || (!seconds_left_ && tally_.tokens() > 0)) review();
    if (has_result) show_progress(describe_result(task->trial().record, config_.out));
    if (stem != nullptr && !stops) show_progress(describe_result(*stem));
  }
}

void Runner::finish_trial(const Trial& trial) {
  keeper_.add(trial);
  ++ended_;
}

void Runner::show_progress(const std::string& event) const {
  std::string left;
  if (seconds_left_ && ended_ < foreseen_) {
    left = fmt::format(", {} {} left", may_grow_ ? "at least" : "about",
                       format_duration(std::max(1.0, *seconds_left_ - since_review_.seconds())));
  }
  print_line(fmt::format("[{}/{}{}] {}", ended_, foreseen_, left, event));
}

}  // namespace lathe
