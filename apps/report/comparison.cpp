#include "apps/report/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <tuple>

#include "apps/report/budget_curve.h"
#include "apps/report/caveats.h"
#include "apps/report/sizes.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"
#include "apps/report/verdicts.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

// Sorts finished runs by loss, then running ones by progress, then those that diverged or failed.
auto rank_key(const Run* run, std::optional<double> loss) {
  return std::tuple(!loss, loss.value_or(0), run->diverged_or_failed(), loss ? 0 : -run->metrics.step);
}

// Linear between its points, and absent beyond them.
std::optional<double> value_at(const Curve& curve, double tokens, double CurvePoint::* field) {
  const auto after = std::ranges::lower_bound(curve, tokens, {}, &CurvePoint::tokens);
  if (after == curve.end() || tokens < curve.front().tokens) return std::nullopt;
  if (after->tokens == tokens) return *after.*field;
  const CurvePoint& before = *std::prev(after);
  return std::lerp(before.*field, *after.*field, (tokens - before.tokens) / (after->tokens - before.tokens));
}

// Aligns the seeds by tokens, since a log may lack lines or change its batch size. The longest seed gives the points.
Curve mean_curve(const Runs& seeds, const Runs& timed, Curve LoggedMetrics::* which) {
  const auto extent = [&](const Run* run) { return std::pair(run->metrics.tokens, (run->metrics.*which).size()); };
  Curve curve = std::ranges::max(seeds, {}, extent)->metrics.*which;
  const auto average = [&](const Runs& runs, CurvePoint& point, double CurvePoint::* field) {
    const auto values =
        known_values(runs, [&](const Run* run) { return value_at(run->metrics.*which, point.tokens, field); });
    if (!values.empty()) point.*field = mean_of(values);
  };
  for (CurvePoint& point : curve) {
    average(seeds, point, &CurvePoint::loss);
    average(timed, point, &CurvePoint::seconds);
  }
  return curve;
}

std::optional<double> mean_time(const Runs& runs, std::optional<double> LoggedMetrics::* which) {
  const std::vector<double> values = known_values(runs, [&](const Run* run) { return run->metrics.*which; });
  return values.empty() ? std::nullopt : std::optional(mean_of(values));
}

Entry make_entry(const Runs& runs) {
  Entry entry;
  entry.arm = runs[0]->arm;
  for (const Run* run : runs) (run->is_repeat ? entry.seeds : entry.trials).push_back(run);
  if (!entry.trials.empty()) {
    const auto rank = [](const Run* run) { return std::pair(!run->is_winner, rank_key(run, run->loss)); };
    entry.seeds.insert(entry.seeds.begin(), std::ranges::min(entry.trials, {}, rank));
  }

  entry.losses = known_values(entry.seeds, &Run::loss);
  if (!entry.losses.empty()) entry.loss = mean_of(entry.losses);
  Runs shown = entry.loss ? entry.seeds : Runs{&entry.winner()};
  if (entry.loss) std::erase_if(shown, [](const Run* run) { return !run->loss; });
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
  std::vector<std::vector<double>> groups = mapped(comparison.entries, &Entry::losses);
  std::erase(groups, std::vector<double>());  // entries without a loss rank last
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
  const bool has_one_budget = std::ranges::count(runs, runs[0]->budget, &Run::budget) == std::ssize(runs);
  comparison.size = runs[0]->size;
  comparison.budget = has_one_budget ? runs[0]->budget : 0;
  std::map<std::string, Runs> arms;
  for (const Run* run : runs) arms[run->arm].push_back(run);
  for (const auto& [arm, own] : arms) comparison.entries.push_back(make_entry(own));
  std::ranges::stable_sort(comparison.entries, {},
                           [](const Entry& entry) { return rank_key(&entry.winner(), entry.loss); });
  find_ties(comparison);
  return comparison;
}

// One comparison for each budget of a sweep. Plain runs of other lengths share one more, so that one figure shows them.
std::vector<Comparison> compare_by_budget(const Runs& runs) {
  std::map<int64_t, Runs, std::greater<>> groups;
  for (const Run* run : runs) {
    if (run->is_trial) groups.try_emplace(run->budget);
  }
  for (const Run* run : runs) groups[groups.contains(run->budget) ? run->budget : 0].push_back(run);
  std::vector<Comparison> comparisons = mapped(std::views::values(groups), make_comparison);
  std::ranges::stable_sort(comparisons, std::greater(), [](const Comparison& one) { return one.entries.size(); });
  return comparisons;
}

// Numbers the arms by rank, so that neighbours in a figure differ in colour.
void number_series(Findings& findings) {
  std::map<std::string, int> numbers;
  for (Comparison& comparison : findings.comparisons) {
    for (Entry& entry : comparison.entries) {
      entry.series = numbers.try_emplace(entry.arm, static_cast<int>(numbers.size())).first->second;
      if (entry.series == std::ssize(findings.arms)) findings.arms.push_back(entry.arm);
    }
  }
}

bool is_adamw(const Run& run) { return run.optimizer == "adamw" && run.setting("optimizer.nesterov") != "true"; }

// A run of the baseline's arm, or nullptr.
const Run* find_baseline(const Collection& all, const Findings& findings, const std::optional<std::string>& name) {
  const Run* found = nullptr;
  for (const Run& run : all.runs) {
    if (name ? run.arm != *name : !is_adamw(run)) continue;
    const auto preference = [](const Run& one) { return std::pair(one.arm == "adamw", one.loss.has_value()); };
    if (found == nullptr || (preference(run) > preference(*found) && (run.arm == found->arm || run.arm == "adamw")))
      found = &run;
  }
  if (name && found == nullptr) {
    reject("--baseline: there is no arm '{}'; use {}", *name, join_words(findings.arms, "or"));
  }
  return found;
}

bool solves_other_task(const Run& run, const Run& baseline) {
  return run.differs_from(baseline, Aspect::data) || run.differs_from(baseline, Aspect::model);
}

// The baseline's best entry at each budget of its size. All plain runs with its optimizer count as its trials.
std::map<int64_t, Entry*> baseline_entries(Findings& findings, const Run& baseline) {
  std::map<int64_t, Entry*> best;
  for (Comparison& comparison : findings.comparisons) {
    for (Entry& entry : comparison.entries) {
      const Run& run = entry.winner();
      const bool is_sibling = !baseline.is_trial && !run.is_trial && run.optimizer == baseline.optimizer &&
                              is_adamw(run) == is_adamw(baseline);
      if (run.size != baseline.size || (entry.arm != baseline.arm && !is_sibling)) continue;
      if (entry.loss && entry.is_settled() && !solves_other_task(run, baseline)) best.try_emplace(run.budget, &entry);
    }
  }
  return best;
}

// The baseline's run at that size, or nullptr. One that has finished is sure to record its task.
const Run* baseline_at(const Runs& runs, const Run& baseline) {
  if (baseline.size == runs[0]->size) return &baseline;
  const Run* found = nullptr;
  for (const Run* run : runs) {
    if (run->arm == baseline.arm && (found == nullptr || (run->loss && !found->loss))) found = run;
  }
  return found;
}

void estimate_speed_ups(Findings& findings, Size& size, const Run* baseline) {
  const auto tuned = baseline != nullptr ? baseline_entries(findings, *baseline) : std::map<int64_t, Entry*>();
  const BudgetCurve curve(mapped(tuned, [](const auto& best) -> const Entry* { return best.second; }));
  size.law = curve.law();
  if (baseline == nullptr || !size.law.value) return;

  for (Comparison& comparison : findings.comparisons) {
    for (Entry& entry : comparison.entries) {
      if (!entry.loss || comparison.size != size.name) continue;
      entry.speed_up = solves_other_task(entry.winner(), *baseline)
                           ? Measure{.refusal = "the baseline has other data or another model"}
                           : curve.speed_up_of(entry);
      entry.time_speed_up = curve.time_speed_up_of(entry);
    }
  }
  for (const auto& [budget, entry] : tuned) entry->speed_up = entry->time_speed_up = {1.0};
}

}  // namespace

std::optional<double> Entry::spread() const {
  const std::optional<Noise> noise = pooled_noise({losses});
  return noise ? std::optional(std::sqrt(noise->variance)) : std::nullopt;
}

std::string Entry::outcome() const { return loss ? format_loss(*loss) : winner().outcome(); }

std::string Comparison::label() const {
  const std::string length =
      budget > 0 ? format_tokens(static_cast<double>(budget)) + " tokens" : "runs of several lengths";
  return size.empty() ? length : fmt::format("{}, {}", size, length);
}

std::string Size::label() const {
  return parameters() > 0 ? fmt::format("{} ({})", name, format_tokens(parameters())) : name;
}

const Size& Findings::size_named(const std::string& name) const { return *std::ranges::find(sizes, name, &Size::name); }

Findings Findings::within(const Size& size) const {
  Findings part{{}, arms, baseline, {size}, {}, size.law, {}};
  std::ranges::copy_if(comparisons, std::back_inserter(part.comparisons),
                       [&](const Comparison& comparison) { return comparison.size == size.name; });
  return part;
}

Findings compare_runs(const Collection& all, const std::optional<std::string>& baseline, Bootstrap bootstrap) {
  Findings findings;
  for (const std::string& size : all.sizes) {
    const Runs runs = all.runs_of(size);
    findings.sizes.push_back({size, usual_run(runs, Aspect::model)});
    std::ranges::move(compare_by_budget(runs), std::back_inserter(findings.comparisons));
  }
  number_series(findings);
  match_budgets(findings);
  measure_entries(findings, bootstrap);
  if (const Run* run = find_baseline(all, findings, baseline)) {
    findings.baseline = run->is_trial ? run->arm : run->optimizer;
    for (Size& size : findings.sizes) estimate_speed_ups(findings, size, baseline_at(all.runs_of(size.name), *run));
  }
  if (!findings.sizes.empty()) findings.law = findings.sizes[0].law;
  add_verdicts(all, findings);
  add_caveats(all, findings);
  return findings;
}

}  // namespace lathe
