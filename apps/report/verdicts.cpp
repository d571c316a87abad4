#include "apps/report/verdicts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "apps/report/statistics.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

// The test holds only for runs that nobody picked. So a search's winner does not count, and no bad seed is left out.
std::string verdict_on(const Entry& entry, const Target& target) {
  const std::vector<const Run*> runs(entry.seeds.begin() + (entry.loss && entry.trials.size() > 1 ? 1 : 0),
                                     entry.seeds.end());
  if (std::ranges::count(runs, "diverged", &Run::status) > 0) return "fails (diverged)";
  const std::vector<double> losses = known_values(runs, &Run::loss);
  if (runs.empty()) return "unknown (needs a second seed)";
  if (losses.size() < runs.size()) return "unknown (a seed has no loss)";
  const double lead = (target.loss - mean_of(losses)) * std::sqrt(static_cast<double>(losses.size()));
  return fmt::format("{} ({}, n = {})", lead >= target.margin ? "passes" : "fails", format_loss(lead), losses.size());
}

// A trial whose folder is gone has only its budget.
std::string length_of(const Run& run) {
  const std::string tokens = format_tokens(static_cast<double>(run.budget)) + " tokens";
  return run.planned_steps > 0 ? fmt::format("{} ({})", counted(run.planned_steps, "step"), tokens) : tokens;
}

}  // namespace

void add_verdicts(const Collection& all, Findings& findings) {
  if (!all.ranks_by_validation) return;
  std::map<std::string, std::map<std::string, const Run*>> shortest;  // passing run, by rule, and arm and size
  for (Comparison& comparison : findings.comparisons) {
    for (Entry& entry : comparison.entries) {
      const Run& run = entry.winner();
      if (!run.target) continue;
      entry.verdict = verdict_on(entry, *run.target);
      const std::string arm = comparison.size.empty() ? entry.arm : fmt::format("{} at {}", entry.arm, comparison.size);
      const Run*& best =
          shortest[fmt::format("({} - mean loss) sqrt(n) >= {}", run.target->loss, run.target->margin)][arm];
      if (entry.verdict.starts_with("passes") && (best == nullptr || run.budget < best->budget)) best = &run;
    }
  }
  for (const auto& [rule, arms] : shortest) {
    findings.notes.push_back(fmt::format("The target: n runs pass if {}.", rule));
    for (const auto& [arm, run] : arms) {
      findings.notes.push_back(
          fmt::format("The score of {}: {}.", arm, run != nullptr ? length_of(*run) : "none, since no budget passes"));
    }
  }
}

}  // namespace lathe
