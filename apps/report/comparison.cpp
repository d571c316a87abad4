#include "apps/report/comparison.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "apps/report/caveats.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

using Runs = std::vector<const Run*>;

// Finished runs by loss, then those under way by how far they have come, then those that broke down.
auto standing(const Run* run, std::optional<double> loss) {
  return std::tuple(!loss, loss.value_or(0), run->has_broken_down(), loss ? 0 : -run->metrics.step);
}

// Linear between its points, and absent beyond them.
std::optional<double> value_at(const Curve& curve, double tokens, double CurvePoint::* field) {
  const auto after = std::ranges::lower_bound(curve, tokens, {}, &CurvePoint::tokens);
  if (after == curve.end() || tokens < curve.front().tokens) return std::nullopt;
  if (after->tokens == tokens) return *after.*field;
  const CurvePoint& before = *std::prev(after);
  return std::lerp(before.*field, *after.*field, (tokens - before.tokens) / (after->tokens - before.tokens));
}

// By tokens, since a seed's log may lack lines, or have changed its batch. The seed that goes furthest gives the
// points.
Curve mean_curve(const Runs& seeds, const Runs& timed, Curve LoggedMetrics::* which) {
  const auto extent = [&](const Run* run) { return std::pair(run->metrics.tokens, (run->metrics.*which).size()); };
  Curve curve = std::ranges::max(seeds, {}, extent)->metrics.*which;
  const auto average = [&](const Runs& runs, CurvePoint& point, double CurvePoint::* field) {
    std::vector<double> values;
    for (const Run* run : runs) {
      if (const auto value = value_at(run->metrics.*which, point.tokens, field)) values.push_back(*value);
    }
    if (!values.empty()) point.*field = mean_of(values);
  };
  for (CurvePoint& point : curve) {
    average(seeds, point, &CurvePoint::loss);
    average(timed, point, &CurvePoint::seconds);
  }
  return curve;
}

std::optional<double> mean_time(const Runs& runs, std::optional<double> LoggedMetrics::* which) {
  std::vector<double> values;
  for (const Run* run : runs) {
    if (run->metrics.*which) values.push_back(*(run->metrics.*which));
  }
  return values.empty() ? std::nullopt : std::optional(mean_of(values));
}

Entry make_entry(const Runs& runs) {
  Entry entry;
  entry.arm = runs[0]->arm;
  for (const Run* run : runs) (run->is_repeat ? entry.seeds : entry.trials).push_back(run);
  if (!entry.trials.empty()) {
    const auto rank = [](const Run* run) { return std::pair(!run->is_winner, standing(run, run->loss)); };
    entry.seeds.insert(entry.seeds.begin(), std::ranges::min(entry.trials, {}, rank));
  }

  Runs shown;
  for (const Run* run : entry.seeds) {
    if (!run->loss) continue;
    shown.push_back(run);
    entry.losses.push_back(*run->loss);
  }
  if (shown.empty()) {
    shown = {&entry.winner()};
  } else {
    entry.loss = mean_of(entry.losses);
  }
  Runs timed = shown;
  entry.shared_hardware = std::ranges::all_of(shown, &Run::shared_hardware);
  if (!entry.shared_hardware) std::erase_if(timed, [](const Run* run) { return run->shared_hardware; });
  entry.training = mean_curve(shown, timed, &LoggedMetrics::training);
  entry.validation = mean_curve(shown, timed, &LoggedMetrics::validation);
  entry.step_ms = mean_time(timed, &LoggedMetrics::step_ms);
  entry.optimizer_ms = mean_time(timed, &LoggedMetrics::optimizer_ms);
  return entry;
}

void find_ties(Comparison& comparison) {
  std::vector<std::vector<double>> groups;
  for (const Entry& entry : comparison.entries) {
    if (entry.loss) groups.push_back(entry.losses);
  }
  const std::optional<Noise> noise = pooled_noise(groups);
  comparison.knows_noise = noise.has_value();
  if (!noise) return;
  for (size_t i = 0; i < groups.size(); ++i) {
    Entry& entry = comparison.entries[i];
    for (size_t j = 0; j < groups.size(); ++j) {
      if (i == j) continue;
      const double margin = margin_of_difference(groups[i], groups[j], *noise);
      if (j == 0) entry.margin_to_best = margin;
      if (std::abs(*entry.loss - *comparison.entries[j].loss) > margin) continue;
      entry.ties.push_back(static_cast<int>(j) + 1);
      entry.tie_margin = std::max(entry.tie_margin, margin);
    }
  }
}

Comparison make_comparison(const Runs& runs) {
  Comparison comparison;
  const bool has_one_budget = std::ranges::all_of(runs, [&](const Run* run) { return run->budget == runs[0]->budget; });
  comparison.budget = has_one_budget ? runs[0]->budget : 0;
  std::map<std::string, Runs> arms;
  for (const Run* run : runs) arms[run->arm].push_back(run);
  for (const auto& [arm, own] : arms) comparison.entries.push_back(make_entry(own));
  std::ranges::stable_sort(comparison.entries, {},
                           [](const Entry& entry) { return standing(&entry.winner(), entry.loss); });
  find_ties(comparison);
  return comparison;
}

// One for each budget of a sweep. Plain runs of other lengths share one more, since people want them in one figure.
std::vector<Comparison> compare_by_budget(const std::vector<Run>& runs) {
  std::map<int64_t, Runs, std::greater<>> groups;
  for (const Run& run : runs) {
    if (run.is_trial) groups.try_emplace(run.budget);
  }
  for (const Run& run : runs) groups[groups.contains(run.budget) ? run.budget : 0].push_back(&run);
  std::vector<Comparison> comparisons;
  comparisons.reserve(groups.size());
  for (const auto& [budget, group] : groups) comparisons.push_back(make_comparison(group));
  std::ranges::stable_sort(comparisons, std::greater(), [](const Comparison& one) { return one.entries.size(); });
  return comparisons;
}

// In order of rank, so that neighbours in a figure differ in colour.
void number_series(Findings& findings) {
  for (Comparison& comparison : findings.comparisons) {
    for (Entry& entry : comparison.entries) {
      entry.series = static_cast<int>(std::ranges::find(findings.arms, entry.arm) - findings.arms.begin());
      if (entry.series == std::ssize(findings.arms)) findings.arms.push_back(entry.arm);
    }
  }
}

bool is_adamw(const Run& run) { return run.optimizer == "adamw" && run.setting("optimizer.nesterov") != "true"; }

// A run of the baseline's arm, or nullptr.
const Run* find_baseline(const Collection& all, const Findings& findings, const std::optional<std::string>& wish) {
  const Run* found = nullptr;
  for (const Run& run : all.runs) {
    if (wish ? run.arm != *wish : !is_adamw(run)) continue;
    const auto merit = [](const Run& one) { return std::pair(one.arm == "adamw", one.loss.has_value()); };
    if (found == nullptr || (merit(run) > merit(*found) && (run.arm == found->arm || run.arm == "adamw"))) found = &run;
  }
  if (wish && found == nullptr) {
    reject("--baseline: there is no arm '{}'; use {}", *wish, join_words(findings.arms, "or"));
  }
  return found;
}

bool solves_other_task(const Run& run, const Run& baseline) {
  return run.differs_from(baseline, Aspect::data) || run.differs_from(baseline, Aspect::model);
}

// A budget is rounded up to whole steps.
BudgetLoss result_of(const Entry& entry) {
  const Run& run = entry.winner();
  return {static_cast<double>(run.has_logged_its_end() ? run.metrics.tokens : run.budget), *entry.loss};
}

// The baseline's best entry at each budget. Among plain runs, all with its optimizer count as its tuning.
std::map<int64_t, Entry*> baseline_entries(Findings& findings, const Run& baseline) {
  std::map<int64_t, Entry*> best;
  for (Comparison& comparison : findings.comparisons) {
    for (Entry& entry : comparison.entries) {
      const Run& run = entry.winner();
      const bool is_sibling = !baseline.is_trial && !run.is_trial && run.optimizer == baseline.optimizer &&
                              is_adamw(run) == is_adamw(baseline);
      if (entry.arm != baseline.arm && !is_sibling) continue;
      if (entry.loss && entry.is_settled() && !solves_other_task(run, baseline)) best.try_emplace(run.budget, &entry);
    }
  }
  return best;
}

void estimate_speed_ups(Findings& findings, const Run& baseline) {
  findings.baseline = baseline.is_trial ? baseline.arm : baseline.optimizer;
  const std::map<int64_t, Entry*> tuned = baseline_entries(findings, baseline);
  std::vector<BudgetLoss> points;
  points.reserve(tuned.size());
  for (const auto& [budget, entry] : tuned) points.push_back(result_of(*entry));
  findings.law = fit_scaling_law(points);
  if (!findings.law.value) return;

  for (Comparison& comparison : findings.comparisons) {
    for (Entry& entry : comparison.entries) {
      if (!entry.loss) continue;
      entry.speed_up = solves_other_task(entry.winner(), baseline)
                           ? Estimate<double>{.refusal = "the baseline has other data or another model"}
                           : token_speed_up(*findings.law.value, result_of(entry));
    }
  }
  for (const auto& [budget, entry] : tuned) entry->speed_up = {1.0};
}

}  // namespace

std::optional<double> Entry::spread() const {
  const std::optional<Noise> noise = pooled_noise({losses});
  return noise ? std::optional(std::sqrt(noise->variance)) : std::nullopt;
}

std::string Entry::outcome() const { return loss ? format_loss(*loss) : winner().outcome(); }

std::string Comparison::label() const {
  return budget > 0 ? format_tokens(static_cast<double>(budget)) + " tokens" : "runs of several lengths";
}

Findings compare_runs(const Collection& all, const std::optional<std::string>& baseline) {
  Findings findings;
  findings.comparisons = compare_by_budget(all.runs);
  number_series(findings);
  if (const Run* run = find_baseline(all, findings, baseline)) estimate_speed_ups(findings, *run);
  add_caveats(all, findings);
  return findings;
}

}  // namespace lathe
