// The figures with a row for each arm, best first.
#include <fmt/core.h>

#include <cmath>

#include "apps/report/figures.h"
#include "apps/report/plot.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

class Rows {
 public:
  explicit Rows(const Comparison& comparison) : entries(drawn_entries(comparison)) {
    for (const Entry& entry : entries) {
      left = std::max(left, kMargin + text_width(name_of(entry)) + 26);
      if (name_of(entry).size() > 1) height = kTallRowHeight;
    }
  }

  double centre(size_t row) const { return kTop + height * (static_cast<double>(row) + 0.5); }
  Box box(double from, double to) const { return {from, kTop, to, centre(entries.size()) - height / 2}; }

  void draw_names(Svg& svg) const {
    for (size_t i = 0; i < entries.size(); ++i) {
      const Box band{kMargin - 4, centre(i) - height / 2, kFigureWidth - kMargin + 4, centre(i) + height / 2};
      svg.begin_series(entries[i].series, "key");
      svg.rectangle(band, i % 2 == 0 ? "band" : "area");
      svg.marker({kMargin + 5, centre(i)}, Marker::dot);
      svg.text_lines({kMargin + 16, centre(i)}, name_of(entries[i]), "ink");
      svg.end();
    }
  }

  static constexpr double kTop = kContentTop + 18;
  std::span<const Entry> entries;
  double left = 80;  // where the names end
  double height = entries.size() > kColours ? kRowHeight + 1 : 24;

 private:
  static std::vector<std::string> name_of(const Entry& entry) { return fit_text(one_line(entry.arm), 150, 2); }
};

PlotAxis final_loss_axis(std::span<const Entry> entries) {
  const double last_shown = largest_ordinary(known_values(entries, &Entry::loss));
  std::vector<double> shown;
  for (const Entry& entry : entries) {
    if (entry.loss && *entry.loss <= last_shown) shown.insert(shown.end(), entry.losses.begin(), entry.losses.end());
  }
  return padded_axis(std::ranges::min(shown), std::ranges::max(shown), 5);
}

void draw_seeds(Svg& svg, const Plot& plot, const Entry& entry, double y) {
  const auto at = [&](double loss) { return plot.inside({plot.at(loss, 0).x, y}); };
  const std::string summary = fmt::format("{}: {}, the mean of {}", entry.arm, format_loss(*entry.loss),
                                          counted(std::ssize(entry.losses), "seed"));
  if (*entry.loss > plot.x.high) return svg.marker(at(*entry.loss), Marker::beyond, summary);
  svg.line({at(std::ranges::min(entry.losses)), at(std::ranges::max(entry.losses))}, "range");
  for (const Run* run : entry.seeds) {
    if (!run->loss) continue;
    svg.marker(at(*run->loss), entry.losses.size() > 1 ? Marker::small_dot : Marker::dot,
               fmt::format("{}, seed {}: {}", entry.arm, run->seed, format_loss(*run->loss)));
  }
  if (entry.losses.size() > 1) {
    const double x = at(*entry.loss).x;
    svg.rectangle({x - 0.75, y - 7.5, x + 0.75, y + 7.5}, "ink", summary);
  }
}

struct Bar {
  std::optional<double> length;
  std::string label;
  std::string tip;
  bool is_uncertain = false;
};

void draw_bars(Svg& svg, const Rows& rows, const Box& box, const std::vector<Bar>& bars, const std::string& title) {
  const double label_room = 8 + text_width(mapped(bars, &Bar::label));
  double longest = 0;
  for (const Bar& bar : bars) longest = std::max(longest, bar.length.value_or(0));
  svg.text({box.left, box.top - 8}, title, "ink");
  svg.line({{box.left, box.top}, {box.left, box.bottom}}, "axis");
  for (size_t i = 0; i < bars.size(); ++i) {
    if (!bars[i].length) continue;
    const double y = rows.centre(i);
    const double end = box.left + (longest > 0 ? *bars[i].length / longest : 0) * (box.width() - label_room);
    svg.begin_series(rows.entries[i].series);
    svg.rectangle({box.left, y - 5, end, y + 5}, bars[i].is_uncertain ? "bar faint" : "bar", bars[i].tip);
    svg.text({end + 6, y + 4}, bars[i].label, "ink");
    svg.end();
  }
}

}  // namespace

std::string subtitle_of(const Comparison& comparison, bool with_seeds) {
  std::string text = comparison.budget > 0 ? comparison.label() : "Runs of several lengths";
  if (comparison.entries.size() > kMostArmsDrawn) {
    text += fmt::format(", the best {} of {} arms", kMostArmsDrawn, comparison.entries.size());
  }
  std::vector<size_t> seeds = mapped(drawn_entries(comparison), [](const Entry& entry) { return entry.losses.size(); });
  std::erase(seeds, 0);
  if (!with_seeds || seeds.empty()) return text;
  const auto [fewest, most] = std::ranges::minmax(seeds);
  return text + (most == 1 ? ", one seed" : fmt::format(", mean of {}{} seeds", fewest < most ? "up to " : "", most));
}

std::string final_loss_figure(const Comparison& comparison, const std::string& metric) {
  const Rows rows(comparison);
  if (!rows.entries[0].loss) return "";
  Svg svg("Final " + metric, subtitle_of(comparison, true) + ". Lower is better.");
  constexpr double kIntervalColumn = kFigureWidth - kMargin;
  const double column =
      9 + text_width(mapped(rows.entries, [](const Entry& entry) { return format_loss(entry.loss.value_or(0)); }));
  const double difference_column = kIntervalColumn - (comparison.knows_noise ? column : 0);
  const double spread_column = difference_column - column - 10;
  const double loss_column = spread_column - (comparison.knows_noise ? column : 0);
  const double bracket = loss_column - text_width(mapped(rows.entries, &Entry::outcome)) - 8;
  const Plot plot{rows.box(rows.left, bracket - 10), final_loss_axis(rows.entries), {}};
  rows.draw_names(svg);
  plot.draw_x_axis(svg, metric);
  svg.text({loss_column, Rows::kTop - 8}, "loss", "muted small end");
  if (comparison.knows_noise) svg.text({spread_column, Rows::kTop - 8}, "± sd", "muted small end");
  svg.text({difference_column, Rows::kTop - 8}, "vs best", "muted small end");
  if (comparison.knows_noise) svg.text({kIntervalColumn, Rows::kTop - 8}, "± 95%", "muted small end");

  std::optional<double> widest_tie;
  for (size_t i = 1; i < rows.entries.size(); ++i) {
    const Entry& entry = rows.entries[i];
    if (std::ranges::count(entry.ties, static_cast<int>(i)) == 0) continue;  // i is the rank of the row above
    widest_tie = std::max(widest_tie.value_or(0), entry.tie_margin);
    const double top = rows.centre(i - 1) + 1.5;
    const double bottom = rows.centre(i) - 1.5;
    svg.line({{bracket + 4, top}, {bracket, top}, {bracket, bottom}, {bracket + 4, bottom}}, "axis");
  }
  for (size_t i = 0; i < rows.entries.size(); ++i) {
    const Entry& entry = rows.entries[i];
    const double y = rows.centre(i);
    svg.begin_series(entry.series);
    svg.text({loss_column, y + 4}, entry.outcome(), entry.loss ? "ink end" : "muted end");
    if (entry.loss) draw_seeds(svg, plot, entry, y);
    if (entry.spread()) svg.text({spread_column, y + 4}, format_loss(*entry.spread()), "muted end");
    if (entry.loss && i > 0) {
      svg.text({difference_column, y + 4}, "+" + format_loss(*entry.loss - *rows.entries[0].loss), "muted end");
    }
    if (entry.margin_to_best) svg.text({kIntervalColumn, y + 4}, format_loss(*entry.margin_to_best), "muted end");
    svg.end();
  }
  std::string footnote =
      comparison.knows_noise ? "Marks are seeds, and the stroke is their mean." : "With one seed the noise is unknown.";
  if (widest_tie) {
    footnote +=
        fmt::format(" Brackets join neighbours within seed noise (up to ±{} at 95%).", format_loss(*widest_tie));
  }
  if (std::ranges::any_of(rows.entries, [&](const Entry& entry) { return entry.loss > plot.x.high; })) {
    footnote += " →\u00a0Off the scale.";
  }
  return svg.finish(plot.box.bottom + 36, footnote);
}

std::string speed_up_figure(const Comparison& comparison, const std::string& baseline) {
  const Rows rows(comparison);
  std::vector<double> factors = known_values(rows.entries, [](const Entry& entry) { return entry.speed_up.value; });
  if (factors.size() < 2) return "";
  factors.push_back(1);
  const Plot plot{rows.box(rows.left, kFigureWidth - kMargin - 70),
                  padded_axis(std::ranges::min(factors), std::ranges::max(factors), 6),
                  {}};
  Svg svg(
      "Token speed-up over " + figure_name(baseline),
      subtitle_of(comparison, true) + ". The tokens that the baseline would need for the same loss, over those used.");
  rows.draw_names(svg);
  plot.draw_x_axis(svg, "speed-up");
  const double even = plot.at(1, 0).x;
  svg.line({{even, plot.box.top}, {even, plot.box.bottom}}, "axis");
  for (size_t i = 0; i < rows.entries.size(); ++i) {
    const Entry& entry = rows.entries[i];
    const double y = rows.centre(i);
    const std::optional<double> factor = entry.speed_up.value;
    const std::string label = factor ? format_factor(*factor) : (entry.loss ? "withheld" : entry.outcome());
    svg.begin_series(entry.series);
    svg.text({kFigureWidth - kMargin, y + 4}, label, factor ? "ink end" : "muted end");
    if (factor) {
      const double x = plot.at(*factor, 0).x;
      svg.rectangle({std::min(x, even) - 0.5, y - 5, std::max(x, even) + 0.5, y + 5}, "bar",
                    fmt::format("{}: {}, at a loss of {}", entry.arm, label, entry.outcome()));
    }
    svg.end();
  }
  return svg.finish(plot.box.bottom + 36);
}

std::string cost_figure(const Comparison& comparison) {
  const Rows rows(comparison);
  std::vector<Bar> times;
  std::vector<Bar> states;
  for (const Entry& entry : rows.entries) {
    Bar& time = times.emplace_back();
    if (entry.optimizer_ms) {
      const std::string label = format_amount(*entry.optimizer_ms) + (entry.shared_hardware ? " ms*" : " ms");
      time = {entry.optimizer_ms, label,
              fmt::format("{}: {} of a step's {} ms", entry.arm, label, format_amount(entry.step_ms.value_or(0))),
              entry.shared_hardware};
    }
    Bar& state = states.emplace_back();
    if (const Run& run = entry.winner(); run.state_bytes) {
      const auto bytes = static_cast<double>(*run.state_bytes);
      state = {bytes, format_bytes(*run.state_bytes),
               fmt::format("{}: {:.2f} bytes a parameter", entry.arm, bytes / static_cast<double>(*run.parameters))};
    }
  }
  Svg svg("What each optimizer costs", subtitle_of(comparison, false) + ", in order of final loss.");
  rows.draw_names(svg);
  const double middle = (rows.left + kFigureWidth - kMargin) / 2;
  draw_bars(svg, rows, rows.box(rows.left, middle - 10), times, "Mean time of an update");
  draw_bars(svg, rows, rows.box(middle + 10, kFigureWidth - kMargin), states, "Optimizer state");
  const bool any_shared = std::ranges::any_of(times, &Bar::is_uncertain);
  return svg.finish(rows.box(0, 0).bottom, any_shared ? kSharedHardwareFootnote : "");
}

}  // namespace lathe
