#include "apps/sweep/summary.h"

#include <fmt/core.h>

#include <algorithm>

#include "apps/terminal.h"
#include "apps/train/run_folder.h"
#include "runtime/base/text.h"

namespace lathe {

std::string describe_checkpoints(const SweepConfig& config, const SweepRecord& record) {
  std::vector<std::filesystem::path> kept;
  std::vector<std::filesystem::path> gone;
  for (const ArmRecord& arm : record.arms) {
    for (const Winner& winner : arm.winners) {
      const RunFolder run(config.out / winner.folder);
      (run.checkpoints().steps().empty() ? gone : kept).push_back(run.path());
    }
  }
  std::string text;
  if (!kept.empty()) {
    text = labelled("winners", fmt::format("{} of {} with checkpoints, such as {}", kept.size(),
                                           kept.size() + gone.size(), kept.back().string()));
  }
  if (gone.empty() || config.keep_checkpoints == Keeping::none) return text;
  return text +
         labelled("winners", fmt::format("{} without, from an earlier start; to get one back, run `lathe train {} "
                                         "--restart`",
                                         gone.size(), RunFolder(gone.back()).config_path().string()));
}

void warn_of_weak_results(const SweepConfig& config, const SweepRecord& record) {
  const size_t sizes = config.arms.size() / record.arms.size();
  for (size_t i = 0; i < config.arms.size(); ++i) {
    const Arm& arm = config.arms[i];
    const std::vector<Winner>& winners = record.arms[i / sizes].winners;
    for (const int64_t tokens : arm.budgets) {
      const std::string where = fmt::format("{} at {} tokens", arm_and_size(arm.name, arm.size), format_count(tokens));
      const auto winner = std::ranges::find_if(
          winners, [&](const Winner& each) { return each.tokens == tokens && each.size == arm.size; });
      if (winner == winners.end()) {
        warn(where + " has no result, since none of its trials finished");
      } else if (!winner->edges.empty()) {
        warn(fmt::format("{} is best at the edge of what was tried for {}; widen the search and run again", where,
                         join_words(winner->edges, "and")));
      }
    }
  }
  if (const auto failed = std::ranges::count(record.trials, TrialState::failed, &TrialRecord::state); failed > 0) {
    warn(fmt::format("{} of {} trials failed; add --retry to run those again", failed, record.trials.size()));
  }
}

}  // namespace lathe
