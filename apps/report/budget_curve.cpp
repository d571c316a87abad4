#include "apps/report/budget_curve.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "apps/report/vectors.h"

namespace lathe {
namespace {

std::vector<BudgetLoss> results_of(const std::vector<const Entry*>& entries) {
  return mapped(entries, [](const Entry* entry) { return result_of(*entry); });
}

}  // namespace

// A budget is rounded up to whole steps.
BudgetLoss result_of(const Entry& entry) {
  const Run& run = entry.winner();
  return {static_cast<double>(run.has_logged_its_end() ? run.metrics.tokens : run.budget), *entry.loss};
}

BudgetCurve::BudgetCurve(std::vector<const Entry*> entries)
    : entries_(std::move(entries)), law_(fit_scaling_law(results_of(entries_))) {
  if (!law_.value) return;
  std::vector<BudgetLoss> points = results_of(entries_);
  drawn_laws_.resize(
      std::ranges::min(mapped(entries_, [](const Entry* entry) { return entry->mean_loss.draws.size(); })));
  for (size_t draw = 0; draw < drawn_laws_.size(); ++draw) {
    for (size_t i = 0; i < points.size(); ++i) points[i].loss = entries_[i]->mean_loss.draws[draw];
    drawn_laws_[draw] = closest_scaling_law(points);
  }
}

Measure BudgetCurve::speed_up_of(const Entry& other) const {
  const BudgetLoss result = result_of(other);
  const Estimate<double> estimate = token_speed_up(*law_.value, result);
  Measure speed_up{estimate.value, estimate.refusal};
  if (estimate.value) speed_up.draws.resize(std::min(drawn_laws_.size(), other.mean_loss.draws.size()));
  for (size_t i = 0; i < speed_up.draws.size(); ++i) {
    speed_up.draws[i] = drawn_laws_[i].tokens_for(other.mean_loss.draws[i]) / result.tokens;
  }
  return speed_up;
}

Measure BudgetCurve::time_speed_up_of(const Entry& other) const {
  if (!other.speed_up.value) return other.speed_up;
  const Entry& own = nearest(*other.speed_up.value * result_of(other).tokens);
  const auto is_elsewhere = [&](const Run* run) { return run->differs_from(own.winner(), Aspect::hardware); };
  if (std::ranges::any_of(own.seeds, is_elsewhere) || std::ranges::any_of(other.seeds, is_elsewhere)) {
    return {.refusal = "the baseline was timed on other hardware"};
  }
  return derive({&other.speed_up, &own.log_pace, &other.log_pace},
                [](const std::vector<double>& x) { return x[0] * std::exp(x[1] - x[2]); });
}

Measure BudgetCurve::tokens_to_reach(double loss) const {
  if (!law_.value) return interpolate(loss);
  const Estimate<double> tokens = tokens_needed(*law_.value, loss, "the arm");
  if (!tokens.value) return {.refusal = tokens.refusal};
  return {.value = tokens.value,
          .draws = mapped(drawn_laws_, [&](const ScalingLaw& law) { return law.tokens_for(loss); })};
}

Measure BudgetCurve::seconds_for(const Measure& tokens) const {
  if (!tokens.value) return tokens;
  return derive({&tokens, &nearest(*tokens.value).log_pace},
                [](const std::vector<double>& x) { return x[0] * std::exp(x[1]); });
}

const Entry& BudgetCurve::nearest(double tokens) const {
  return *std::ranges::min(entries_, {},
                           [&](const Entry* entry) { return std::abs(std::log(result_of(*entry).tokens / tokens)); });
}

// Linear in log tokens.
Measure BudgetCurve::interpolate(double loss) const {
  if (entries_.size() < 2) return {.refusal = "the arm has been tuned at fewer than 2 budgets"};
  for (size_t i = 1; i < entries_.size(); ++i) {
    const BudgetLoss before = result_of(*entries_[i - 1]);
    const BudgetLoss after = result_of(*entries_[i]);
    if (before.loss < loss || after.loss > loss || before.loss == after.loss) continue;
    return derive({&entries_[i - 1]->mean_loss, &entries_[i]->mean_loss}, [&](const std::vector<double>& x) {
      if (x[0] <= x[1]) return std::numeric_limits<double>::quiet_NaN();
      return before.tokens * std::pow(after.tokens / before.tokens, (x[0] - loss) / (x[0] - x[1]));
    });
  }
  return {.refusal = "no two budgets enclose the target, and the arm has no fit to extrapolate by"};
}

}  // namespace lathe
