#include "apps/sweep/outcome.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "apps/train/log/curves.h"
#include "apps/train/run_folder.h"
#include "runtime/base/log.h"
#include "runtime/io/lines.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLostResult = "metrics.jsonl lacks the validation loss of the last step";

// lathe's first error since the trial's last start, or else the log's last line.
std::string logged_error(const fs::path& folder) {
  constexpr std::string_view kError = "error: ";
  constexpr size_t kMaxLength = 300;
  std::string error;
  std::string last;
  for_each_line(folder / kTrialLog, [&](std::string_view line, bool /*has_ended*/) {
    if (line.starts_with(kLoggedCommand)) {
      error = last = "";
    } else if (line.starts_with(kError) && error.empty()) {
      error = line.substr(kError.size());
    } else {
      last = line;
    }
  });
  return (error.empty() ? last : error).substr(0, kMaxLength);
}

}  // namespace

bool read_result(const fs::path& folder, TrialRecord& trial) {
  const RunFolder run(folder);
  const bool has_diverged = run.has_status(RunStatus::diverged);
  if (!has_diverged && !run.has_status(RunStatus::finished)) return false;
  const LoggedMetrics log = read_metrics(run.metrics_path(), /*planned_steps=*/0);
  if (!has_diverged && (log.tokens < trial.tokens || !log.ends_in_validation)) return false;

  const bool loss_is_not_finite = log.ends_in_validation && !std::isfinite(*log.val_loss);
  const bool has_finished = !has_diverged && !loss_is_not_finite;
  trial.state = has_finished ? TrialState::finished : TrialState::diverged;
  trial.loss = has_finished ? log.val_loss : std::nullopt;
  trial.cause = has_finished
                    ? ""
                    : fmt::format("{} is not finite at step {}",
                                  loss_is_not_finite ? "the validation loss" : "a gradient or a weight", log.step);
  return true;
}

void set_aside_if_result_is_lost(const fs::path& folder) {
  if (!RunFolder(folder).has_status(RunStatus::finished)) return;
  fs::path aside = folder.string() + ".damaged";
  for (int copy = 2; fs::exists(aside); ++copy) aside = fmt::format("{}.damaged{}", folder.string(), copy);
  fs::rename(folder, aside);
  warn(fmt::format("{}: {}, so the trial runs again; what it left is now in {}", folder.string(), kLostResult,
                   aside.string()));
}

std::string cause_of_failure(const fs::path& folder, const ProcessEnd& end) {
  if (RunFolder(folder).has_status(RunStatus::finished)) return kLostResult;
  if (end.signal != 0) return fmt::format("killed by signal {} ({})", end.signal, strsignal(end.signal));
  const std::string error = logged_error(folder);
  return fmt::format("exit status {}{}{}{}", end.status, end.status == 0 ? " before the run had finished" : "",
                     error.empty() ? "" : ": ", error);
}

}  // namespace lathe
