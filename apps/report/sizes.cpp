#include "apps/report/sizes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "apps/report/best_rate.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

// Budgets within this factor match, since they are rounded to whole steps.
constexpr double kMostMismatch = 1.05;
// With fewer seeds, an arm's noise is pooled over the sizes.
constexpr size_t kEnoughSeeds = 5;

std::vector<Match> matches_by(const Findings& findings, bool per_parameter) {
  std::multimap<double, size_t> by_length;
  for (size_t i = 0; i < findings.comparisons.size(); ++i) {
    const Comparison& comparison = findings.comparisons[i];
    const double parameters = findings.size_named(comparison.size).parameters();
    if (comparison.size.empty() || comparison.budget == 0 || parameters == 0) continue;
    by_length.emplace(static_cast<double>(comparison.budget) / (per_parameter ? parameters : 1), i);
  }
  std::vector<Match> matches;
  double shortest = 0;
  for (const auto& [length, index] : by_length) {
    const auto is_same_size = [&](size_t other) {
      return findings.comparisons[other].size == findings.comparisons[index].size;
    };
    if (length > kMostMismatch * shortest || std::ranges::any_of(matches.back().comparisons, is_same_size)) {
      matches.push_back({per_parameter ? fmt::format("{:.{}f} tokens per parameter", length, length < 9.95 ? 1 : 0)
                                       : format_tokens(length) + " tokens"});
      shortest = length;
    }
    matches.back().comparisons.push_back(index);
  }
  std::erase_if(matches, [](const Match& match) { return match.comparisons.size() < 2; });
  for (Match& match : matches) std::ranges::sort(match.comparisons);
  return matches;
}

// The mean step time leaves out the first step, whose one-off costs would weigh on short runs.
std::optional<double> log_pace_of(const Run& run) {
  const LoggedMetrics& metrics = run.metrics;
  if (!run.loss || !(metrics.step_ms > 0.0) || metrics.tokens <= 0) return std::nullopt;
  return std::log(*metrics.step_ms / 1e3 * static_cast<double>(metrics.step) / static_cast<double>(metrics.tokens));
}

struct SizedEntry {
  int size;
  Entry* entry;
};

// `alike` is one arm at matching budgets.
void measure_alike(const std::vector<SizedEntry>& alike, Bootstrap& bootstrap) {
  std::vector<SeedResults> losses;
  std::vector<SeedResults> paces;
  for (const auto& [size, entry] : alike) {
    losses.push_back({size});
    paces.push_back({size});
    for (const Run* run : entry->seeds) {
      if (run->loss) losses.back().by_seed[run->seed] = *run->loss;
      if (const std::optional<double> pace = log_pace_of(*run)) paces.back().by_seed[run->seed] = *pace;
    }
  }
  for (size_t i = 0; i < alike.size(); ++i) {
    const auto pool = [&](const std::vector<SeedResults>& all) {
      return all[i].by_seed.size() < kEnoughSeeds ? all : std::vector{all[i]};
    };
    Entry& entry = *alike[i].entry;
    entry.mean_loss = bootstrap.mean(losses[i], pool(losses));
    entry.log_pace =
        paces[i].by_seed.empty() ? Measure{.refusal = "a log lacks its times"} : bootstrap.mean(paces[i], pool(paces));
    entry.log_pace.shared_hardware =
        std::ranges::any_of(entry.seeds, [](const Run* run) { return run->loss && run->shared_hardware; });
    if (alike.size() > 1)
      entry.best_lr = best_rate(entry, [&](double loss) { return bootstrap.single(loss, pool(losses)); });
  }
}

}  // namespace

void match_budgets(Findings& findings) {
  const auto matched = [](const std::vector<Match>& matches) {
    return std::accumulate(matches.begin(), matches.end(), size_t{0},
                           [](size_t count, const Match& match) { return count + match.comparisons.size(); });
  };
  findings.matches = std::ranges::max({matches_by(findings, true), matches_by(findings, false)}, {}, matched);
}

void measure_entries(Findings& findings, Bootstrap& bootstrap) {
  std::vector<size_t> first_match(findings.comparisons.size());
  std::iota(first_match.begin(), first_match.end(), 0);
  for (const Match& match : findings.matches) {
    for (const size_t index : match.comparisons) first_match[index] = match.comparisons[0];
  }
  std::map<std::pair<size_t, int>, std::vector<SizedEntry>> groups;
  for (size_t i = 0; i < findings.comparisons.size(); ++i) {
    Comparison& comparison = findings.comparisons[i];
    const auto size = static_cast<int>(&findings.size_named(comparison.size) - findings.sizes.data());
    for (Entry& entry : comparison.entries) {
      if (entry.loss) groups[{first_match[i], entry.series}].push_back({size, &entry});
    }
  }
  for (const auto& [key, alike] : groups) measure_alike(alike, bootstrap);
}

}  // namespace lathe
