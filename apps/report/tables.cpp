#include "apps/report/tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/report/caveats.h"
#include "apps/report/text.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

// Fills a table row by row. Every row names the same columns in the same order.
class TableBuilder {
 public:
  void text(const char* heading, std::string cell) { add(heading, false, std::move(cell)); }
  void number(const char* heading, std::string cell) { add(heading, true, std::move(cell)); }
  void end_row() { next_ = 0; }

  Table finish() {
    std::erase_if(table_, [](const Column& column) { return std::ranges::all_of(column.cells, &std::string::empty); });
    return table_;
  }

 private:
  void add(const char* heading, bool is_number, std::string cell) {
    if (next_ == table_.size()) table_.push_back({heading, is_number});
    table_[next_++].cells.push_back(std::move(cell));
  }

  Table table_;
  size_t next_ = 0;
};

template <class Value, class Format>
std::string if_known(const std::optional<Value>& value, Format format) {
  return value ? format(*value) : "";
}

// "2-4, 7".
std::string format_ranks(const std::vector<int>& ranks) {
  std::vector<std::string> spans;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    spans.push_back(first == last ? std::to_string(ranks[first]) : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return join(spans, ", ");
}

// "2-4 (±0.0312)".
std::string format_ties(const Entry& entry) {
  return entry.ties.empty() ? "" : fmt::format("{} (±{})", format_ranks(entry.ties), format_loss(entry.tie_margin));
}

// The rule's own, and then its fallback's if that differs.
std::string weight_decay_of(const Run& run) {
  const std::string own = if_known(run.number("optimizer.weight_decay"), format_rate);
  const std::string fallback = if_known(run.number("optimizer.fallback.weight_decay"), format_rate);
  return fallback.empty() || fallback == own ? own : fmt::format("{} / {}", own, fallback);
}

std::string format_time(std::optional<double> time, bool shared_hardware) {
  return time ? format_amount(*time) + (shared_hardware ? "*" : "") : "";
}

std::string speed_up_of(const Entry& entry) {
  if (entry.speed_up.value) return format_factor(*entry.speed_up.value);
  return entry.speed_up.refusal.empty() ? "" : "withheld";
}

const char* role_of(const Run& run) {
  if (!run.is_trial) return "";
  return run.is_repeat ? "repeat" : (run.is_winner ? "winner" : "tuning");
}

using CsvRow = std::vector<std::pair<const char*, std::string>>;

std::string csv_number(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{}", *value) : "";
}

std::string csv_time(std::optional<double> time) { return time ? fmt::format("{:.4f}", *time) : ""; }

std::string csv_count(std::optional<int64_t> count) { return count ? std::to_string(*count) : ""; }

CsvRow csv_row(const Run& run, std::optional<double> speed_up, const std::vector<Aspect>& odd) {
  const auto fact = [&](Aspect aspect, const char* key) {
    return run.aspects.contains(aspect) ? csv_text(run.aspects.at(aspect).at(key)) : "";
  };
  std::vector<std::string> differences;
  differences.reserve(odd.size());
  for (const Aspect aspect : odd) differences.emplace_back(name_of(aspect));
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
          {"differs_in", join(differences, " ")},
          {"cause", csv_text(run.cause)}};
}

std::string csv_line(const CsvRow& row, bool is_header) {
  std::vector<std::string> cells;
  cells.reserve(row.size());
  for (const auto& [heading, cell] : row) cells.push_back(is_header ? heading : cell);
  return join(cells, ",") + "\n";
}

}  // namespace

Table ranking_table(const Comparison& comparison) {
  const std::vector<Entry>& entries = comparison.entries;
  const bool arms_are_optimizers =
      std::ranges::all_of(entries, [](const Entry& entry) { return entry.arm == entry.winner().optimizer; });
  TableBuilder table;
  for (size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    const Run& winner = entry.winner();
    const auto broken = std::ranges::count_if(entry.trials, &Run::has_broken_down);
    table.number("#", entry.loss ? std::to_string(i + 1) : "");
    table.text("arm", entry.arm);
    table.text("optimizer", arms_are_optimizers ? "" : winner.optimizer);
    table.number("tokens", comparison.budget > 0 ? "" : format_tokens(static_cast<double>(winner.budget)));
    table.number("loss", entry.outcome());
    table.number("± sd", if_known(entry.spread(), format_loss));
    table.number("seeds", entry.loss ? std::to_string(entry.losses.size()) : "");
    table.number("vs best", entry.loss && i > 0 ? "+" + format_loss(*entry.loss - *entries[0].loss) : "");
    table.number("± 95%", if_known(entry.margin_to_best, format_loss));
    table.text("≈", format_ties(entry));
    table.number("speed-up", speed_up_of(entry));
    table.number("lr", if_known(winner.number("optimizer.lr"), format_rate));
    table.number("decay", weight_decay_of(winner));
    table.number("trials", std::to_string(entry.trials.size()));
    table.number("lost", winner.is_trial && broken > 0 ? std::to_string(broken) : "");
    table.number("update ms", format_time(entry.optimizer_ms, entry.shared_hardware));
    table.number("state", if_known(winner.state_bytes, format_bytes));
    table.text("notes", join(entry.marks, ", "));
    table.end_row();
  }
  return table.finish();
}

Table runs_table(const std::vector<Run>& runs) {
  const std::vector<std::vector<Aspect>> odd = odd_aspects(runs);
  TableBuilder table;
  for (size_t i = 0; i < runs.size(); ++i) {
    const Run& run = runs[i];
    std::vector<std::string> notes;
    for (const Aspect aspect : odd[i]) notes.push_back(fmt::format("other {}", name_of(aspect)));
    if (!run.cause.empty()) notes.push_back(shorten(run.cause, 160));
    table.text("run", run.name);
    table.text("arm", run.arm);
    table.text("role", role_of(run));
    table.number("seed", std::to_string(run.seed));
    table.number("tokens", format_tokens(static_cast<double>(run.budget)));
    table.number("lr", if_known(run.number("optimizer.lr"), format_rate));
    table.number("loss", run.loss ? format_loss(*run.loss) : run.outcome());
    table.number("step ms", format_time(run.metrics.step_ms, run.shared_hardware));
    table.text("notes", join(notes, "; "));
    table.end_row();
  }
  return table.finish();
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
  const std::vector<std::vector<Aspect>> odd = odd_aspects(all.runs);
  std::string text = csv_line(csv_row({}, std::nullopt, {}), true);
  for (size_t i = 0; i < all.runs.size(); ++i) {
    text += csv_line(csv_row(all.runs[i], speed_ups[&all.runs[i]], odd[i]), false);
  }
  return text;
}

std::string searched_values(const Run& run) {
  std::vector<std::string> values;
  values.reserve(run.searched.size());
  for (const std::string& key : run.searched) values.push_back(fmt::format("{}={}", key, run.setting(key)));
  return join(values, " ");
}

}  // namespace lathe
