// lathe sweep: checks every arm and its data, then claims `out`, runs the trials, and writes the report.
#include <algorithm>
#include <set>

#include "apps/commands/commands.h"
#include "apps/report/report.h"
#include "apps/sweep/dry_run.h"
#include "apps/sweep/runner.h"
#include "apps/sweep/summary.h"
#include "apps/terminal.h"
#include "apps/train/signals.h"
#include "dist/launch/cores.h"
#include "dist/launch/launcher.h"
#include "runtime/base/require.h"
#include "runtime/io/file_lock.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLock = "sweep.lock";

bool is_claimed(const fs::path& out) {
  std::error_code unreachable;
  return holds_sweep(out) || fs::exists(out / kLock, unreachable);
}

void require_free_or_ours(const fs::path& out) {
  std::error_code unreachable;
  if (!fs::exists(out, unreachable) || is_claimed(out)) return;
  if (!fs::is_directory(out, unreachable)) reject("out: {} is not a folder; choose another", out.string());
  for (const char* name :
       {"trials", "report.html", "results.csv", "table.tex", "table.md", "figures", "metrics.jsonl"}) {
    if (!fs::exists(out / name, unreachable)) continue;
    reject("out: {} is not a sweep's folder, and already holds {}; choose another", out.string(), name);
  }
}

// Trials inherit the lock. So if a sweep is killed, the next one is refused until they have saved and gone.
FileLock lock_folder(const fs::path& out) {
  std::error_code error;
  fs::create_directories(out, error);
  if (error) reject("out: cannot create {}: {}; choose another", out.string(), error.message());
  const std::string if_held = fmt::format(
      "{} is in use by another sweep, or by the trials of one that was killed; wait for them, or choose another folder",
      out.string());
  return {out / kLock, {.setting = "out", .if_held = if_held, .is_inherited = true}};
}

}  // namespace

void sweep_command(const SweepOptions& options) {
  require_single_process();
  // Each trial's configuration is read, and most repeat the warnings of the last.
  std::set<std::string> said;
  const ScopedWarningHandler once([&](const std::string& message) {
    if (said.insert(message).second) once.pass_on(message);
  });
  const SweepConfig config = load_sweep_config(options.file, options.overrides);
  require_free_or_ours(config.out);
  Planner planner(config, !options.dry_run);
  if (options.dry_run) {
    planner.take_over_record(options.retry);
    print_text(describe_forecast(config, planner));
    return require_output_written();
  }

  unpin_threads();  // trials would inherit this thread's one core
  Runner runner(config, planner);
  const FileLock lock = lock_folder(config.out);
  planner.take_over_record(options.retry);
  survive_failed_writes();
  catch_stop_signals();
  catch_stop_request();
  print_text(labelled("out", config.out.string() + ", on which `lathe report` works at any time"));
  const SweepRecord record = runner.run();
  if (!record.is_complete) {
    return print_line(fmt::format("stopped by {}. Run the same command to continue", stop_signal()));
  }

  print_line("");
  write_report({config.out}, config.out);
  const Tally& tally = runner.tally();
  print_text(labelled("trained", "in this start, " + describe_tokens(tally.tokens(), tally.unshared_tokens())));
  print_text(describe_checkpoints(config, record));
  warn_of_weak_results(config, record);
  if (std::ranges::count(record.trials, TrialState::finished, &TrialRecord::state) == 0) {
    throw std::runtime_error(fmt::format("no trial finished; their logs are in {}", (config.out / "trials").string()));
  }
}

}  // namespace lathe
