#include "apps/sweep/runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "apps/sweep/outcome.h"
#include "apps/terminal.h"
#include "apps/train/run_folder.h"
#include "apps/train/signals.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/config/yaml.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// Tuning trials go before repeats, since more trials depend on them. Long trials go before short ones.
std::vector<Trial*> waiting_trials(const SweepPlan& plan) {
  std::vector<Trial*> waiting = plan.trials;
  std::erase_if(waiting, [](const Trial* trial) { return trial->record.state != TrialState::pending; });
  std::ranges::stable_sort(waiting, {},
                           [](const Trial* trial) { return std::pair(trial->record.role, -trial->record.tokens); });
  return waiting;
}

// Allows one second for start-up and saving, which wait for the disk.
bool waited_for_processor(const ProcessEnd& end) { return end.processor_seconds < 0.8 * end.wall_seconds - 1; }

// If a link led to another run, the sweep would take that run's result and delete its checkpoints.
void require_own_folder(const fs::path& folder, const TrialRecord& trial) {
  std::error_code unreachable;
  const fs::path resolved = fs::weakly_canonical(folder, unreachable);
  if (resolved.string().ends_with("_" + trial.config_checksum.substr(0, 8))) return;
  reject("{} leads to {}, which is not the folder of the trial {}; remove the link that leads there, or sweep.json",
         folder.string(), resolved.string(), describe(trial));
}

}  // namespace

std::string describe(const TrialRecord& trial) {
  return fmt::format("{}{}{}, {} tokens, seed {}", trial.arm, trial.values.empty() ? "" : " ", describe(trial.values),
                     format_count(trial.tokens), trial.seed);
}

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
  SweepPlan plan = planner_.plan();
  const auto to_run = std::ssize(waiting_trials(planner_.forecast()));
  workers_ = make_workers(config_, to_run);
  jobs_.resize(workers_.size());
  print_raw(
      SafeText().feed(labelled("trials", fmt::format("{} have ended, and at least {} are to run, {}",
                                                     std::ranges::count_if(plan.record.trials, &TrialRecord::has_ended),
                                                     to_run, describe(workers_, config_.placement)))));
  if (const size_t retired = plan.record.retired.size(); retired > 0) {
    print_raw(labelled("retired", fmt::format("{} of the earlier trials; their folders stay", retired)));
  }
  write_sweep_record(config_.out, plan.record);

  const auto is_busy = [&] { return std::ranges::any_of(jobs_, [](const Job& job) { return job.trial != nullptr; }); };
  while (is_busy() || (!plan.record.is_complete && stop_signal() == nullptr)) {
    if (collect_trials(plan) || (stop_signal() == nullptr && start_trials(plan))) {
      plan = planner_.plan();
      write_sweep_record(config_.out, plan.record);
    } else {
      std::this_thread::sleep_for(20ms);
    }
  }
  return plan.record;
}

bool Runner::start_trials(const SweepPlan& plan) {
  bool has_changed = false;
  for (Trial* trial : waiting_trials(plan)) {
    const auto free = std::ranges::find(jobs_, nullptr, &Job::trial);
    if (free == jobs_.end()) break;
    const fs::path folder = config_.out / trial->record.folder;
    require_own_folder(folder, trial->record);
    if (is_training(folder)) {  // it has outlived a killed sweep
      warn(fmt::format("another process is training {}; waiting until it has gone", folder.string()));
      continue;
    }
    has_changed = true;
    if (read_result(folder, trial->record)) {  // it ended after its sweep was killed
      finish_trial(*trial, plan);
    } else {
      start(*trial, free - jobs_.begin());
    }
  }
  return has_changed;
}

void Runner::start(Trial& trial, size_t worker) {
  const fs::path folder = config_.out / trial.record.folder;
  set_aside_if_result_is_lost(folder);
  fs::create_directories(folder);
  write_file_atomically(folder / kTrialConfig, to_yaml(trial.tree(config_.out)));
  std::vector<std::string> command = prefix_;
  command.insert(command.end(), {"train", fs::absolute(folder / kTrialConfig).string()});
  command.insert(command.end(), workers_[worker].arguments.begin(), workers_[worker].arguments.end());

  auto process = std::make_unique<TrialProcess>(command, workers_[worker], folder, !config_.placement.launcher.empty());
  for (size_t other = 0; other < jobs_.size(); ++other) {
    if (jobs_[other].trial == nullptr || workers_[other].gpus != workers_[worker].gpus) continue;
    trial.record.shared_hardware = jobs_[other].trial->record.shared_hardware = true;
  }
  trial.record.state = TrialState::running;
  jobs_[worker] = {&trial, std::move(process)};
}

bool Runner::collect_trials(const SweepPlan& plan) {
  bool has_changed = false;
  for (size_t worker = 0; worker < jobs_.size(); ++worker) {
    Job& job = jobs_[worker];
    if (job.trial == nullptr) continue;
    const std::optional<ProcessEnd> end = job.process->poll(stop_signal() != nullptr);
    if (!end) continue;

    TrialRecord& record = job.trial->record;
    record.wall_seconds += end->wall_seconds;
    record.processor_seconds += end->processor_seconds;
    const bool uses_our_cores = config_.placement.launcher.empty() && workers_[worker].gpus.empty();
    record.shared_hardware |= uses_our_cores && waited_for_processor(*end);
    const fs::path folder = config_.out / record.folder;
    if (!read_result(folder, record)) {
      record.state = stop_signal() != nullptr ? TrialState::pending : TrialState::failed;
      record.cause = stop_signal() != nullptr ? "" : cause_of_failure(folder, *end);
    }
    if (record.has_ended()) finish_trial(*job.trial, plan);
    job = {};
    has_changed = true;
  }
  return has_changed;
}

// A failed trial keeps its checkpoints, from which --retry continues.
void Runner::finish_trial(const Trial& trial, const SweepPlan& plan) const {
  const TrialRecord& record = trial.record;
  const fs::path folder = config_.out / record.folder;
  if (!config_.keep_checkpoints && record.state != TrialState::failed) RunFolder(folder).checkpoints().clear();

  std::string result = fmt::format("{}: {}", name_of(record.state), record.cause);
  if (record.loss) result = fmt::format("loss {:.4f} in {}", *record.loss, format_duration(record.wall_seconds));
  if (record.state == TrialState::failed) result += "; see " + (folder / kTrialLog).string();
  const auto ended = std::ranges::count_if(plan.trials, [](const Trial* other) { return other->record.has_ended(); });
  print_line(fmt::format("[{}/{}] {}: {}", ended, planner_.forecast().trials.size(), describe(record), result));
}

}  // namespace lathe
