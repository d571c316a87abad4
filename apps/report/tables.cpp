#include "apps/report/tables.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "apps/report/text.h"
#include "apps/report/vectors.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

struct Cell {
  std::string heading;
  std::string text;
  bool is_text = false;  // aligned to the left
};
using Row = std::vector<Cell>;

constexpr bool kText = true;

// All rows have the same headings in the same order.
Table table_of(const std::vector<Row>& rows) {
  Table table;
  for (size_t i = 0; i < rows.at(0).size(); ++i) {
    table.push_back(
        {rows[0][i].heading, !rows[0][i].is_text, mapped(rows, [&](const Row& row) { return row[i].text; })});
  }
  std::erase_if(table, [](const Column& column) { return std::ranges::all_of(column.cells, &std::string::empty); });
  return table;
}

template <class Value, class Format>
std::string if_known(const std::optional<Value>& value, Format format) {
  return value ? format(*value) : "";
}

// "2-4, 7".
std::string format_ranks(const std::vector<int>& ranks) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(ranks[first]) : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return join(ranges, ", ");
}

// "2-4 (±0.0312)".
std::string format_ties(const Entry& entry) {
  return entry.ties.empty() ? "" : fmt::format("{} (±{})", format_ranks(entry.ties), format_loss(entry.tie_margin));
}

// A number, or the two ends of a schedule.
std::string format_scheduled(const Run& run, const std::string& key) {
  const auto at = [&](const char* part) { return if_known(run.number(key + part), format_setting); };
  return run.number(key + ".to") ? at(".from") + " to " + at(".to") : at("");
}

// The main rule's weight decay, and then the fallback's if that differs.
std::string weight_decay_of(const Run& run) {
  const std::string own = format_scheduled(run, "optimizer.weight_decay");
  const std::string fallback = format_scheduled(run, "optimizer.fallback.weight_decay");
  return fallback.empty() || fallback == own ? own : fmt::format("{} / {}", own, fallback);
}

std::string format_time(std::optional<double> time, bool shared_hardware) {
  return time ? format_amount(*time) + (shared_hardware ? "*" : "") : "";
}

using Format = std::function<std::string(double)>;

std::string format_value(const Measure& measure, const Format& format) {
  if (measure.value) return format(*measure.value) + (measure.shared_hardware ? "*" : "");
  return measure.refusal.empty() ? "" : "withheld";
}

std::string format_interval(const Measure& measure, const Format& format) {
  const auto format_end = [&](double end) {
    const std::string text = std::isfinite(end) ? format(end) : "?";
    return text.substr(0, text.find("×"));
  };
  return if_known(measure.interval(),
                  [&](Interval ends) { return fmt::format("[{}, {}]", format_end(ends.low), format_end(ends.high)); });
}

const char* role_of(const Run& run) {
  if (!run.is_trial) return "";
  return run.is_repeat ? "repeat" : (run.is_winner ? "winner" : "tuning");
}

std::string csv_number(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{}", *value) : "";
}

std::string csv_time(std::optional<double> time) { return time ? fmt::format("{:.4f}", *time) : ""; }

std::string csv_count(std::optional<int64_t> count) { return count ? std::to_string(*count) : ""; }

Row csv_row(const Run& run, std::optional<double> speed_up) {
  const auto fact = [&](Aspect aspect, const char* key) {
    return run.aspects.contains(aspect) ? csv_text(run.aspects.at(aspect).at(key)) : "";
  };
  const LoggedMetrics& metrics = run.metrics;
  return {{"run", csv_text(run.name)},
          {"arm", csv_text(run.arm)},
          {"optimizer", csv_text(run.optimizer)},
          {"role", role_of(run)},
          {"status", run.status},
          {"seed", csv_count(run.seed)},
          {"budget", csv_count(run.budget)},
          {"steps", csv_count(metrics.step)},
          {"tokens", csv_count(metrics.tokens)},
          {"final_loss", csv_number(run.loss)},
          {"val_loss", csv_number(metrics.val_loss)},
          {"train_loss", csv_number(metrics.train_loss)},
          {"speed_up", csv_number(speed_up)},
          {"lr", csv_number(run.number("optimizer.lr"))},
          {"weight_decay", csv_number(run.number("optimizer.weight_decay"))},
          {"fallback_lr", csv_number(run.number("optimizer.fallback.lr"))},
          {"fallback_weight_decay", csv_number(run.number("optimizer.fallback.weight_decay"))},
          {"searched", csv_text(searched_values(run))},
          {"train_seconds", csv_time(metrics.seconds)},
          {"step_ms", csv_time(metrics.step_ms)},
          {"optimizer_ms", csv_time(metrics.optimizer_ms)},
          {"shared_hardware", run.shared_hardware ? "true" : "false"},
          {"parameters", csv_count(run.parameters)},
          {"state_bytes", csv_count(run.state_bytes)},
          {"peak_memory_bytes", metrics.peak_memory_bytes > 0 ? csv_count(metrics.peak_memory_bytes) : ""},
          {"commit", fact(Aspect::build, "commit")},
          {"device", fact(Aspect::hardware, "device")},
          {"differs_in", join(mapped(run.unusual, [](Aspect aspect) { return std::string(name_of(aspect)); }), " ")},
          {"cause", csv_text(run.cause)},
          {"size", csv_text(run.size)}};
}

Row runs_row(const Run& run) {
  auto notes = mapped(run.unusual, [](Aspect aspect) { return fmt::format("other {}", name_of(aspect)); });
  if (!run.cause.empty()) notes.push_back(shorten(run.cause, 160));
  return {{"run", run.name, kText},
          {"arm", run.arm, kText},
          {"size", run.size, kText},
          {"role", role_of(run), kText},
          {"seed", std::to_string(run.seed)},
          {"tokens", format_tokens(static_cast<double>(run.budget))},
          {"lr", if_known(run.number("optimizer.lr"), format_setting)},
          {"loss", run.loss ? format_loss(*run.loss) : run.outcome()},
          {"step ms", format_time(run.metrics.step_ms, run.shared_hardware)},
          {"notes", join(notes, "; "), kText}};
}

}  // namespace

Table ranking_table(const Comparison& comparison) {
  const std::vector<Entry>& entries = comparison.entries;
  const bool arms_are_optimizers =
      std::ranges::all_of(entries, [](const Entry& entry) { return entry.arm == entry.winner().optimizer; });
  std::vector<Row> rows;
  for (size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    const Run& winner = entry.winner();
    const auto lost = std::ranges::count_if(entry.trials, &Run::diverged_or_failed);
    rows.push_back({{"#", entry.loss ? std::to_string(i + 1) : ""},
                    {"arm", entry.arm, kText},
                    {"optimizer", arms_are_optimizers ? "" : winner.optimizer, kText},
                    {"tokens", comparison.budget > 0 ? "" : format_tokens(static_cast<double>(winner.budget))},
                    {"loss", entry.outcome()},
                    {"± sd", if_known(entry.spread(), format_loss)},
                    {"seeds", entry.loss ? std::to_string(entry.losses.size()) : ""},
                    {"target", entry.verdict, kText},
                    {"vs best", entry.loss && i > 0 ? "+" + format_loss(*entry.loss - *entries[0].loss) : ""},
                    {"± 95%", if_known(entry.margin_to_best, format_loss)},
                    {"≈", format_ties(entry), kText},
                    {"speed-up", format_value(entry.speed_up, format_factor)},
                    {"its 95%", format_interval(entry.speed_up, format_factor)},
                    {"in time", entry.speed_up.value ? format_value(entry.time_speed_up, format_factor) : ""},
                    {"lr", if_known(winner.number("optimizer.lr"), format_setting)},
                    {"decay", weight_decay_of(winner)},
                    {"trials", std::to_string(entry.trials.size())},
                    {"lost", winner.is_trial && lost > 0 ? std::to_string(lost) : ""},
                    {"update ms", format_time(entry.optimizer_ms, entry.shared_hardware)},
                    {"state", if_known(winner.state_bytes, format_bytes)},
                    {"notes", join(entry.marks, ", "), kText}});
  }
  return table_of(rows);
}

Table runs_table(const std::vector<Run>& runs) { return table_of(mapped(runs, runs_row)); }

Table scaling_table(const Chart& chart) {
  double reference = 1;
  for (const Trend& trend : chart.trends) {
    if (trend.law.exponent.value) reference = trend.law.reference;
  }
  std::vector<Row> rows;
  for (const Trend& trend : chart.trends) {
    Row& row = rows.emplace_back(Row{{"arm", trend.arm, kText}});
    for (size_t i = 0; i < chart.sizes.size(); ++i)
      row.push_back({chart.sizes[i], format_measure(trend.readings[i].y, chart.format)});
    row.push_back(
        {"exponent", format_measure(trend.law.exponent, [](double value) { return fmt::format("{:.3f}", value); })});
    row.push_back(
        {"fit at " + chart.format_x(reference), trend.law.exponent.value ? chart.format(trend.law.scale) : ""});
  }
  return table_of(rows);
}

std::string format_measure(const Measure& measure, const Format& format) {
  if (measure.draws.empty()) return format_value(measure, format);
  return fmt::format("{} {}{}", format(*measure.value), format_interval(measure, format),
                     measure.shared_hardware ? "*" : "");
}

std::string as_text(const Table& table) {
  std::vector<std::string> lines(table.at(0).cells.size() + 1);
  for (const Column& column : table) {
    size_t width = count_characters(column.heading);
    for (const std::string& cell : column.cells) width = std::max(width, count_characters(cell));
    for (size_t i = 0; i < lines.size(); ++i) {
      const std::string& cell = i == 0 ? column.heading : column.cells[i - 1];
      const std::string padding(width - count_characters(cell), ' ');
      lines[i].append(column.is_number ? padding + cell : cell + padding).append("  ");
    }
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return join(lines, "\n");
}

std::string results_csv(const Collection& all, const Findings& findings) {
  std::map<const Run*, std::optional<double>> speed_ups;
  for (const Comparison& comparison : findings.comparisons) {
    for (const Entry& entry : comparison.entries) speed_ups[&entry.winner()] = entry.speed_up.value;
  }
  std::string text = fmt::format("{}\n", fmt::join(mapped(csv_row({}, std::nullopt), &Cell::heading), ","));
  for (const Run& run : all.runs) text += join(mapped(csv_row(run, speed_ups[&run]), &Cell::text), ",") + "\n";
  return text;
}

std::string searched_values(const Run& run) {
  return join(mapped(run.searched, [&](const std::string& key) { return key + "=" + run.setting(key); }), " ");
}

}  // namespace lathe
