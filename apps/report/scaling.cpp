#include "apps/report/scaling.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "apps/report/budget_curve.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

using Kind = Chart::Kind;

// How far a fitted loss may be from a measured one, as a share of the whole fall.
constexpr double kMostMisfit = 0.1;

bool has_value(const Reading& reading) { return reading.y.value.has_value(); }

double parameters_of(const Entry& entry) { return static_cast<double>(entry.winner().non_embedding_parameters); }

std::string format_seconds(double seconds) {
  if (seconds < 300) return format_amount(seconds) + " s";
  return seconds < 3 * 3600 ? format_amount(seconds / 60) + " min" : format_amount(seconds / 3600) + " h";
}

// A straight line in the logarithms is only a summary of losses that it comes close to.
void check_loss_law(Trend& trend) {
  if (!trend.law.exponent.value) return;
  const auto [least, most] =
      std::ranges::minmax(known_values(trend.readings, [](const Reading& one) { return one.y.value; }));
  const double limit = kMostMisfit * (most - least);
  const auto is_missed = [&](const Reading& one) {
    return one.y.value && std::abs(trend.law.at(one.x) - *one.y.value) > limit;
  };
  if (*trend.law.exponent.value >= 0 || std::ranges::any_of(trend.readings, is_missed)) {
    trend.law = {{.refusal = "the loss does not fall as a power of compute"}};
  }
}

void fit_laws(Chart& chart) {
  double reference = 0;  // the smallest x
  for (const Trend& trend : chart.trends) {
    for (const Reading& one : trend.readings) {
      if (has_value(one) && (reference == 0 || one.x < reference)) reference = one.x;
    }
  }
  for (Trend& trend : chart.trends) {
    if (std::ranges::none_of(trend.readings, has_value)) continue;
    trend.law = fit_power_law(trend.readings, reference);
    if (chart.kind == Kind::loss) check_loss_law(trend);
  }
}

// Gives each reason once, and drops what has nothing to show.
void explain(ScalingSection& section) {
  std::map<std::string, std::set<std::string>> withheld;
  std::map<std::string, std::set<std::string>> unfitted;
  std::set<std::string> without_noise;
  for (const Chart& chart : section.charts) {
    for (const Trend& trend : chart.trends) {
      if (!trend.law.exponent.refusal.empty()) unfitted[trend.law.exponent.refusal].insert(trend.arm);
      for (size_t i = 0; i < chart.sizes.size(); ++i) {
        const Measure& y = trend.readings[i].y;
        if (!y.refusal.empty())
          withheld[y.refusal].insert(trend.arm + (chart.sizes.size() > 1 ? " at " + chart.sizes[i] : ""));
        if (y.value && y.draws.empty()) without_noise.insert(trend.arm);
      }
    }
  }
  const auto note = [&](const char* what, const std::set<std::string>& names, const std::string& reason) {
    section.notes.push_back(fmt::format("{} for {}: {}.", what, list_some({names.begin(), names.end()}), reason));
  };
  for (const auto& [reason, names] : withheld) note("Withheld", names, reason);
  for (const auto& [reason, names] : unfitted) note("No fit", names, reason);
  if (!without_noise.empty()) note("No interval", without_noise, "with one seed the noise is unknown");
  for (Chart& chart : section.charts) {
    std::erase_if(chart.trends, [](const Trend& trend) {
      return std::ranges::all_of(trend.readings,
                                 [](const Reading& one) { return !one.y.value && one.y.refusal.empty(); });
    });
  }
  std::erase_if(section.charts, [](const Chart& chart) {
    return std::ranges::none_of(chart.trends,
                                [](const Trend& trend) { return std::ranges::any_of(trend.readings, has_value); });
  });
}

// The arms that have a tuned result at a match's sizes, by series.
std::map<int, std::vector<const Entry*>> arms_of(const Findings& findings, const Match& match) {
  std::map<int, std::vector<const Entry*>> arms;
  for (size_t i = 0; i < match.comparisons.size(); ++i) {
    for (const Entry& entry : findings.comparisons[match.comparisons[i]].entries) {
      if (entry.loss && entry.is_settled())
        arms.try_emplace(entry.series, match.comparisons.size()).first->second[i] = &entry;
    }
  }
  return arms;
}

// What an entry gives each chart of a match. `first` is its arm at the first size.
std::array<Reading, 4> readings_of(const Findings& findings, const Entry& entry, const Entry& first) {
  const Run& run = entry.winner();
  const double parameters = parameters_of(entry);
  std::array<Reading, 4> readings = {{{parameters, entry.speed_up},
                                      {parameters, entry.time_speed_up},
                                      {run.flops_per_token * result_of(entry).tokens, entry.mean_loss},
                                      {parameters, entry.best_lr}}};
  if (const Estimate<ScalingLaw>& law = findings.size_named(run.size).law; !law.refusal.empty()) {
    readings[0].y =
        readings[1].y = {.refusal = fmt::format("{} has no curve, since {}", findings.baseline, law.refusal)};
  }
  if (entry.arm == findings.baseline) readings[0].y = readings[1].y = {};
  if (run.differs_from(first.winner(), Aspect::data)) readings[2].y = {.refusal = "the sizes differ in their data"};
  if (parameters == 0) readings.fill({.y = {.refusal = "its configuration cannot be read"}});
  return readings;
}

ScalingSection study_match(const Collection& all, const Findings& findings, const Match& match) {
  const std::string over = " over " + findings.baseline;
  ScalingSection section{"Scaling at " + match.label};
  section.charts = {{"speed-up-by-size", "Speed-up in tokens" + over, "speed-up", Kind::speed_up, format_factor},
                    {"time-speed-up-by-size", "Speed-up in time" + over, "speed-up", Kind::speed_up, format_factor},
                    {"loss-by-compute", fmt::format("Final {} against compute", all.metric()), all.metric(), Kind::loss,
                     [](double loss) { return fmt::format("{:.3f}", loss); }},
                    {"lr-by-size", "Best learning rate", "learning rate", Kind::rate, format_setting}};
  for (const auto& [series, entries] : arms_of(findings, match)) {
    const Entry& first = **std::ranges::find_if(entries, [](const Entry* entry) { return entry != nullptr; });
    for (Chart& chart : section.charts) chart.trends.push_back({first.arm, series});
    for (const Entry* entry : entries) {
      const auto readings = entry != nullptr ? readings_of(findings, *entry, first) : std::array<Reading, 4>{};
      for (size_t i = 0; i < readings.size(); ++i) section.charts[i].trends.back().readings.push_back(readings.at(i));
    }
  }
  for (Chart& chart : section.charts) {
    chart.title += ", at " + match.label;
    chart.sizes = mapped(match.comparisons,
                         [&](size_t index) { return findings.size_named(findings.comparisons[index].size).label(); });
    fit_laws(chart);
  }
  section.notes.emplace_back(
      "Brackets hold 95% intervals, with ? for an end that the data does not bound. A fit is a power of the "
      "parameters, or for the loss of the FLOPs.");
  explain(section);
  return section;
}

// The match with the most values leads. Among equals it is the middle one, where the baseline's curve is surest.
std::vector<ScalingSection> study_matches(const Collection& all, const Findings& findings) {
  std::vector<ScalingSection> sections =
      mapped(findings.matches, [&](const Match& match) { return study_match(all, findings, match); });
  if (sections.empty()) return sections;
  const auto merit = [&](const ScalingSection& section) {
    int64_t values = 0;
    for (const Chart& chart : section.charts) {
      for (const Trend& trend : chart.trends) values += std::ranges::count_if(trend.readings, has_value);
    }
    return std::pair(values, -std::abs(2 * (&section - sections.data()) + 1 - std::ssize(sections)));
  };
  const auto leader = std::ranges::max_element(sections, {}, merit);
  for (size_t i = 0; i < sections.size(); ++i) {
    sections[i].is_summary = &sections[i] == &*leader;
    for (Chart& chart : sections[i].charts) {
      if (!sections[i].is_summary) chart.name += fmt::format("-{}", i + 1);
    }
  }
  std::rotate(sections.begin(), leader, leader + 1);
  return sections;
}

// The tuned entries at one size whose losses are comparable, by series and then by budget.
std::map<int, std::map<int64_t, const Entry*>> curves_at(const Findings& findings, const Size& size) {
  std::map<int, std::map<int64_t, const Entry*>> curves;
  for (const Comparison& comparison : findings.comparisons) {
    for (const Entry& entry : comparison.entries) {
      const Run& run = entry.winner();
      if (comparison.size != size.name || !entry.loss || !entry.is_settled() || !run.is_trial) continue;
      if (size.model == nullptr || !run.differs_from(*size.model, Aspect::data))
        curves[entry.series][run.budget] = &entry;
    }
  }
  std::erase_if(curves, [](const auto& curve) { return curve.second.size() < 2; });
  return curves;
}

// The baseline's best loss, or else the best that every arm reaches.
double default_target(const Findings& findings, const std::map<int, std::map<int64_t, const Entry*>>& curves) {
  double target = 0;
  for (const auto& [series, entries] : curves) {
    const double best = std::ranges::min(mapped(entries, [](const auto& entry) { return *entry.second->loss; }));
    if (findings.arms[series] == findings.baseline) return best;
    target = std::max(target, best);
  }
  return target;
}

ScalingSection study_target(const Collection& all, const Findings& findings) {
  const bool is_given = all.ranks_by_validation && all.target_loss;
  Chart tokens{"tokens-to-target", "Tokens to reach the target loss", "tokens", Kind::cost, format_tokens};
  Chart time{"time-to-target", "Time to reach the target loss", "seconds", Kind::cost, format_seconds};
  std::map<int, std::map<size_t, std::pair<Reading, Reading>>> costs;  // by series and column
  for (const Size& size : findings.sizes) {
    const auto curves = curves_at(findings, size);
    if (curves.size() < (is_given || !size.name.empty() ? 1 : 2)) continue;
    const double target = is_given ? *all.target_loss : default_target(findings, curves);
    for (const auto& [series, entries] : curves) {
      const BudgetCurve curve(mapped(entries, [](const auto& entry) { return entry.second; }));
      const double parameters = parameters_of(*entries.begin()->second);
      const Measure needed = curve.tokens_to_reach(target);
      costs[series][tokens.sizes.size()] = {{parameters, needed}, {parameters, curve.seconds_for(needed)}};
    }
    tokens.sizes.push_back(fmt::format("{}{}loss {}", size.name, size.name.empty() ? "" : ", ", format_loss(target)));
  }
  time.sizes = tokens.sizes;
  for (auto& [series, columns] : costs) {
    tokens.trends.push_back({findings.arms[series], series});
    time.trends.push_back({findings.arms[series], series});
    for (size_t i = 0; i < tokens.sizes.size(); ++i) {
      tokens.trends.back().readings.push_back(columns[i].first);
      time.trends.back().readings.push_back(columns[i].second);
    }
  }
  ScalingSection section{"Reaching a target loss", true, {tokens, time}};
  if (costs.empty()) return {};
  const char* source = "the best loss that every arm reaches";
  if (std::ranges::count(tokens.trends, findings.baseline, &Trend::arm) > 0) source = "the baseline's best loss";
  section.notes.push_back(
      fmt::format("The target is {}. What it takes is read from each arm's final losses over its budgets.",
                  is_given ? "sweep.target.loss" : fmt::format("{}, since sweep.target is not set", source)));
  explain(section);
  return section;
}

}  // namespace

std::string Chart::format_x(double x) const {
  if (kind != Kind::loss) return format_tokens(x);
  const double power = std::floor(std::log10(x * 1.0005));
  return fmt::format("{:.3g}e{:.0f}", x / std::pow(10.0, power), power);
}

std::vector<ScalingSection> study_scaling(const Collection& all, const Findings& findings) {
  std::vector<ScalingSection> sections = study_matches(all, findings);
  const auto named = std::ranges::count_if(findings.sizes, [](const Size& size) { return !size.name.empty(); });
  if (sections.empty() && named > 1) {
    sections.push_back({.heading = "Scaling",
                        .notes = {"Scaling is withheld: no two sizes have the same tokens, or tokens per parameter."}});
  }
  if (const ScalingSection target = study_target(all, findings); !target.notes.empty()) {
    sections.insert(sections.begin() + (sections.empty() ? 0 : 1), target);
  }
  return sections;
}

}  // namespace lathe
