// The figures with a line for each arm.
#include <fmt/core.h>

#include <cmath>
#include <set>

#include "apps/report/figures.h"
#include "apps/report/plot.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

constexpr double kPlotLeft = 76;

Box plot_area(const std::vector<Line>& lines, double top) {
  const double height = std::max(320.0, kRowHeight * static_cast<double>(lines.size() + 2));
  return {kPlotLeft, top, kFigureWidth - kMargin - legend_width(lines), top + height};
}

// A curve needs at least four evaluations.
bool has_validation_curves(std::span<const Entry> entries) {
  const auto has_curve = [](const Entry& entry) { return entry.validation.size() >= 4; };
  return std::ranges::any_of(entries, has_curve) &&
         std::ranges::all_of(entries, [&](const Entry& entry) { return !entry.loss || has_curve(entry); });
}

// The loss at that fraction of the line's own length.
double loss_after(const Line& line, double fraction) {
  const double x = fraction * line.points.back().x;
  const auto after = std::ranges::lower_bound(line.points, x, {}, &Point::x);
  if (after == line.points.begin()) return after->y;
  const Point& before = *std::prev(after);
  return std::lerp(before.y, after->y, (x - before.x) / (after->x - before.x));
}

// The lines that the axes must fit: finished runs if there are any, else running ones, else all.
std::vector<Line> typical_lines(const std::vector<Line>& lines, std::span<const Entry> entries) {
  std::vector<Line> typical;
  for (int leniency = 0; leniency < 3 && typical.empty(); ++leniency) {
    for (size_t i = 0; i < lines.size(); ++i) {
      const bool counts = entries[i].loss || leniency > (lines[i].ends_in_cross ? 1 : 0);
      if (counts && !lines[i].points.empty()) typical.push_back(lines[i]);
    }
  }
  return typical;
}

// Fits the lines from that fraction of their length on, since the first steps' high losses would flatten the rest.
PlotAxis loss_axis(const std::vector<Line>& typical, double fraction, bool with_outliers) {
  const std::vector<double> starts = mapped(typical, [&](const Line& line) { return loss_after(line, fraction); });
  const std::vector<double> ends = mapped(typical, [](const Line& line) { return line.points.back().y; });
  double lowest = typical[0].points.back().y;
  for (const Line& line : typical) {
    for (const Point& point : line.points) {
      if (point.x >= fraction * line.points.back().x) lowest = std::min(lowest, point.y);
    }
  }
  const double start = quantile_of(starts, 0.5);
  const double end = with_outliers ? std::min(std::ranges::max(ends), 2 * start) : largest_ordinary(ends);
  return padded_axis(lowest, std::max(start, end + (with_outliers ? 0 : (start - quantile_of(ends, 0.5)) / 3)), 6);
}

struct XQuantity {
  double CurvePoint::* field;
  double scale;  // from the field's unit to the axis's
  std::string title;
  std::string unit;
  Format format;

  bool is_time() const { return field == &CurvePoint::seconds; }
};

// `smoothing` is the half-width of the window for the training loss, as a fraction of the run.
std::vector<Line> curve_lines(std::span<const Entry> entries, const XQuantity& quantity, double smoothing) {
  const bool validates = has_validation_curves(entries);
  std::vector<Line> lines;
  for (const Entry& entry : entries) {
    const Curve& curve = validates ? entry.validation : entry.training;
    Line line{entry.series, entry.arm, entry.outcome(), {}, !entry.loss && entry.winner().diverged_or_failed()};
    const std::vector<double> tokens = mapped(curve, &CurvePoint::tokens);
    std::vector<double> losses = mapped(curve, &CurvePoint::loss);
    if (!validates && !line.ends_in_cross && !curve.empty())
      losses = smoothed(tokens, losses, smoothing * tokens.back());
    for (size_t i = 0; i < curve.size(); ++i)
      line.points.push_back({curve[i].*quantity.field * quantity.scale, losses[i]});
    if (entry.loss && !curve.empty()) {
      const Point& end = line.points.back();
      line.value = quantity.is_time() ? format_amount(end.x) + " " + quantity.unit : format_loss(end.y);
    }
    if (quantity.is_time() && entry.shared_hardware) line.value += "*";
    lines.push_back(std::move(line));
  }
  return lines;
}

std::string curves_figure(const Comparison& comparison, const XQuantity& quantity) {
  constexpr double kZoomFrom = 0.7;
  const std::span<const Entry> entries = drawn_entries(comparison);
  const bool validates = has_validation_curves(entries);
  const bool is_time = quantity.is_time();
  const std::vector<Line> lines = curve_lines(entries, quantity, 0.15);
  double longest = 0;
  for (const Line& line : lines) longest = std::max(longest, line.points.empty() ? 0 : line.points.back().x);
  if (longest <= 0) return "";

  const std::vector<Line> typical = typical_lines(lines, entries);
  double shortest = longest;
  for (const Line& line : typical) shortest = std::min(shortest, line.points.back().x);
  const double x_end = is_time ? 1.02 * longest : longest;
  const Box area = plot_area(lines, kContentTop + 20);
  const double divide = area.left + 0.44 * area.width();
  const Plot whole{{area.left, area.top, divide - 12, area.bottom},
                   linear_axis(0, x_end, 4, quantity.format),
                   loss_axis(typical, 0.06, true)};
  const Plot zoom{{divide + 44, area.top, area.right, area.bottom},
                  linear_axis(kZoomFrom * shortest, x_end, 4, quantity.format),
                  loss_axis(typical, kZoomFrom, false)};

  const std::string metric = validates ? "validation loss" : "training loss";
  Svg svg(fmt::format("{} loss against {}", validates ? "Validation" : "Training", is_time ? "time" : "tokens"),
          subtitle_of(comparison, true) + (is_time ? ". Evaluating and saving are not counted." : "."));
  for (const Plot* plot : {&whole, &zoom}) {
    svg.text({plot->box.left, area.top - 10}, plot == &whole ? "The whole run" : "Its end, enlarged", "ink strong");
    plot->draw_y_axis(svg, plot == &whole ? metric : "");
    plot->draw_x_axis(svg, quantity.title);
  }
  const Point corner = whole.inside(whole.at(zoom.x.low, zoom.y.high));
  svg.rectangle({corner.x, corner.y, whole.box.right, whole.inside(whole.at(0, zoom.y.low)).y}, "inset");
  draw_lines(svg, whole, curve_lines(entries, quantity, 0.03), quantity.unit, false);  // so that spikes still show
  draw_lines(svg, zoom, lines, quantity.unit, false);
  draw_legend(svg, zoom, lines, !is_time);

  std::vector<std::string> footnotes;
  if (!validates) footnotes.emplace_back("Smoothed, and more so on the right.");
  if (std::ranges::any_of(typical, [&](const Line& line) { return line.points.back().y > zoom.y.high; })) {
    footnotes.emplace_back("▲ Ends above the scale.");
  }
  if (std::ranges::any_of(lines, &Line::ends_in_cross)) footnotes.emplace_back("× Diverged or failed.");
  if (is_time && std::ranges::any_of(entries, &Entry::shared_hardware)) {
    footnotes.emplace_back(kSharedHardwareFootnote);
  }
  return svg.finish(area.bottom + 36, join(footnotes, " "));
}

// A line for each arm through its values at the budgets.
std::vector<Line> lines_over_budgets(const Findings& findings,
                                     const std::function<std::optional<double>(const Entry&)>& value_of,
                                     const Format& format) {
  std::vector<Line> lines(std::min(findings.arms.size(), kMostArmsDrawn));
  for (const Comparison& comparison : findings.comparisons) {
    for (const Entry& entry : comparison.entries) {
      if (!value_of(entry) || entry.series >= std::ssize(lines) || entry.winner().budget <= 0) continue;
      Line& line = lines[entry.series];
      const Point point{static_cast<double>(entry.winner().budget), *value_of(entry)};
      line.points.insert(std::ranges::lower_bound(line.points, point.x, {}, &Point::x), point);
      line = {entry.series, entry.arm, format(line.points.back().y), line.points};
    }
  }
  std::erase_if(lines, [](const Line& line) { return line.points.empty(); });
  return lines;
}

bool spans_budgets(const Line& line) { return line.points.size() > 1; }

Plot plot_over_budgets(const std::vector<Line>& lines, const Format& format) {
  std::set<double> budgets;
  std::vector<double> values;
  for (const Line& line : lines) {
    for (const Point& point : line.points) {
      budgets.insert(point.x);
      values.push_back(point.y);
    }
  }
  const double room = std::pow(*budgets.rbegin() / *budgets.begin(), 0.03);
  PlotAxis tokens{*budgets.begin() / room, *budgets.rbegin() * room, true};
  for (const double budget : budgets) tokens.ticks.push_back({budget, format_tokens(budget)});
  return {plot_area(lines, kContentTop + 4), tokens,
          padded_axis(std::ranges::min(values), largest_ordinary(values), 6, format)};
}

std::string finish_over_budgets(Svg& svg, const Plot& plot, const std::vector<Line>& lines, const std::string& title,
                                const std::vector<Point>& reference) {
  plot.draw_y_axis(svg, title);
  plot.draw_x_axis(svg, "token budget");
  svg.begin_clip(plot.box);
  if (!reference.empty()) svg.line(reference, "reference");
  svg.end();
  draw_lines(svg, plot, lines, "tokens", true);
  draw_legend(svg, plot, lines, true);
  return svg.finish(plot.box.bottom + 36);
}

}  // namespace

std::string loss_by_tokens_figure(const Comparison& comparison) {
  return curves_figure(comparison, {&CurvePoint::tokens, 1, "tokens", "tokens", format_tokens});
}

std::string loss_by_time_figure(const Comparison& comparison) {
  double longest = 0;
  for (const Entry& entry : drawn_entries(comparison)) longest = std::max(longest, entry.winner().metrics.seconds);
  if (longest < 300) return curves_figure(comparison, {&CurvePoint::seconds, 1, "seconds", "s", {}});
  if (longest < 3 * 3600) return curves_figure(comparison, {&CurvePoint::seconds, 1.0 / 60, "minutes", "min", {}});
  return curves_figure(comparison, {&CurvePoint::seconds, 1.0 / 3600, "hours", "h", {}});
}

std::string loss_by_budget_figure(const Findings& findings, const std::string& metric) {
  const std::vector<Line> lines = lines_over_budgets(findings, &Entry::loss, format_loss);
  if (std::ranges::none_of(lines, spans_budgets)) return "";
  const Plot plot = plot_over_budgets(lines, {});
  std::vector<Point> fit;
  for (int i = 0; findings.law.value && i <= 40; ++i) {
    const double tokens = plot.x.low * std::pow(plot.x.high / plot.x.low, i / 40.0);
    fit.push_back(plot.at(tokens, findings.law.value->loss_at(tokens)));
  }
  Svg svg(fmt::format("Final {} by budget", metric),
          "Each point is an arm's best at that budget." +
              (fit.empty() ? "" : fmt::format(" The grey band is the fit to {}.", figure_name(findings.baseline))));
  return finish_over_budgets(svg, plot, lines, metric, fit);
}

std::string speed_up_by_budget_figure(const Findings& findings) {
  const std::vector<Line> lines =
      lines_over_budgets(findings, [](const Entry& entry) { return entry.speed_up.value; }, format_factor);
  if (std::ranges::count_if(lines, spans_budgets) < 2) return "";
  Plot plot = plot_over_budgets(lines, format_factor);
  double highest = 1;
  for (const Line& line : lines) highest = std::max(highest, std::ranges::max(line.points, {}, &Point::y).y);
  plot.y = padded_axis(plot.y.low, highest, 6, format_factor);
  Svg svg(fmt::format("Token speed-up over {} by budget", figure_name(findings.baseline)),
          "The tokens that the baseline would need for the same loss, over the tokens used. Higher is better.");
  return finish_over_budgets(svg, plot, lines, "speed-up", {plot.at(plot.x.low, 1), plot.at(plot.x.high, 1)});
}

}  // namespace lathe
