// The figures with a line for each arm.
#include <fmt/core.h>

#include <cmath>
#include <set>

#include "apps/report/figures.h"
#include "apps/report/plot.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"

namespace lathe {
namespace {

constexpr double kPlotLeft = 76;

Box plot_area(const std::vector<Line>& lines, double top) {
  const double height = std::max(320.0, kRowHeight * static_cast<double>(lines.size() + 2));
  return {kPlotLeft, top, kFigureWidth - kMargin - legend_width(lines), top + height};
}

// A few evaluations make no curve.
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

// What the axes are fitted to: the runs that finished, or else those that may yet, or else any.
std::vector<Line> typical_lines(const std::vector<Line>& lines, std::span<const Entry> entries) {
  std::vector<Line> typical;
  for (int leniency = 0; leniency < 3 && typical.empty(); ++leniency) {
    for (size_t i = 0; i < lines.size(); ++i) {
      const bool counts = entries[i].loss || leniency > (lines[i].breaks_down ? 1 : 0);
      if (counts && !lines[i].points.empty()) typical.push_back(lines[i]);
    }
  }
  return typical;
}

// Shows the typical line from that fraction of its length on. The first steps' losses would flatten all the rest.
Axis loss_axis(const std::vector<Line>& typical, double fraction, bool with_outliers) {
  std::vector<double> starts;
  std::vector<double> ends;
  double lowest = typical[0].points.back().y;
  for (const Line& line : typical) {
    starts.push_back(loss_after(line, fraction));
    ends.push_back(line.points.back().y);
    for (const Point& point : line.points) {
      if (point.x >= fraction * line.points.back().x) lowest = std::min(lowest, point.y);
    }
  }
  const double start = quantile_of(starts, 0.5);
  const double end = with_outliers ? std::min(std::ranges::max(ends), 2 * start) : largest_ordinary(ends);
  return padded_axis(lowest, std::max(start, end + (with_outliers ? 0 : (start - quantile_of(ends, 0.5)) / 3)), 6);
}

struct Abscissa {
  double CurvePoint::* field;
  double scale;  // from the field's unit to the axis's
  std::string title;
  std::string unit;
  Format format;

  bool is_time() const { return field == &CurvePoint::seconds; }
};

// `smoothing` is the fraction of its run over which a point of the training loss is fitted, on each side.
std::vector<Line> curve_lines(std::span<const Entry> entries, const Abscissa& abscissa, double smoothing) {
  const bool validates = has_validation_curves(entries);
  std::vector<Line> lines;
  for (const Entry& entry : entries) {
    const Curve& curve = validates ? entry.validation : entry.training;
    Line line{entry.series, entry.arm, entry.outcome(), {}, !entry.loss && entry.winner().has_broken_down()};
    std::vector<double> tokens;
    std::vector<double> losses;
    for (const CurvePoint& point : curve) {
      tokens.push_back(point.tokens);
      losses.push_back(point.loss);
    }
    if (!validates && !line.breaks_down && !curve.empty()) losses = smoothed(tokens, losses, smoothing * tokens.back());
    for (size_t i = 0; i < curve.size(); ++i)
      line.points.push_back({curve[i].*abscissa.field * abscissa.scale, losses[i]});
    if (entry.loss && !curve.empty()) {
      const Point& end = line.points.back();
      line.value = abscissa.is_time() ? format_amount(end.x) + " " + abscissa.unit : format_loss(end.y);
    }
    if (abscissa.is_time() && entry.shared_hardware) line.value += "*";
    lines.push_back(std::move(line));
  }
  return lines;
}

std::string curves_figure(const Comparison& comparison, const Abscissa& abscissa) {
  constexpr double kZoomFrom = 0.7;
  const std::span<const Entry> entries = drawn_entries(comparison);
  const bool validates = has_validation_curves(entries);
  const bool is_time = abscissa.is_time();
  const std::vector<Line> lines = curve_lines(entries, abscissa, 0.15);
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
                   linear_axis(0, x_end, 4, abscissa.format),
                   loss_axis(typical, 0.06, true)};
  const Plot zoom{{divide + 44, area.top, area.right, area.bottom},
                  linear_axis(kZoomFrom * shortest, x_end, 4, abscissa.format),
                  loss_axis(typical, kZoomFrom, false)};

  const std::string metric = validates ? "validation loss" : "training loss";
  Svg svg(fmt::format("{} loss against {}", validates ? "Validation" : "Training", is_time ? "time" : "tokens"),
          describe_setting(comparison, true) + (is_time ? ". Evaluating and saving are not counted." : "."));
  for (const Plot* plot : {&whole, &zoom}) {
    svg.text({plot->box.left, area.top - 10}, plot == &whole ? "The whole run" : "Its end, enlarged", "ink strong");
    plot->draw_y_axis(svg, plot == &whole ? metric : "");
    plot->draw_x_axis(svg, abscissa.title);
  }
  const Point corner = whole.inside(whole.at(zoom.x.low, zoom.y.high));
  svg.rectangle({corner.x, corner.y, whole.box.right, whole.inside(whole.at(0, zoom.y.low)).y}, "inset");
  draw_lines(svg, whole, curve_lines(entries, abscissa, 0.03), abscissa.unit, false);  // so that spikes still show
  draw_lines(svg, zoom, lines, abscissa.unit, false);
  draw_legend(svg, zoom, lines, !is_time);

  std::vector<std::string> footnotes;
  if (!validates) footnotes.emplace_back("Smoothed, and more so on the right.");
  if (std::ranges::any_of(typical, [&](const Line& line) { return line.points.back().y > zoom.y.high; })) {
    footnotes.emplace_back("▲ Ends above the scale.");
  }
  if (std::ranges::any_of(lines, &Line::breaks_down)) footnotes.emplace_back("× Diverged or failed.");
  if (is_time && std::ranges::any_of(entries, &Entry::shared_hardware)) {
    footnotes.emplace_back("* Timed while other work may have shared the hardware.");
  }
  return svg.finish(area.bottom + 36, join(footnotes, " "));
}

// A line for each arm through its values at the budgets.
std::vector<Line> lines_over_budgets(const Findings& findings, std::optional<double> (*value_of)(const Entry&),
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
  Axis tokens{*budgets.begin() / room, *budgets.rbegin() * room, true};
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
  const std::vector<Line> lines =
      lines_over_budgets(findings, [](const Entry& entry) { return entry.loss; }, format_loss);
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
  const Format format = format_factor;
  const std::vector<Line> lines =
      lines_over_budgets(findings, [](const Entry& entry) { return entry.speed_up.value; }, format);
  if (std::ranges::count_if(lines, spans_budgets) < 2) return "";
  Plot plot = plot_over_budgets(lines, format);
  double highest = 1;
  for (const Line& line : lines) highest = std::max(highest, std::ranges::max(line.points, {}, &Point::y).y);
  plot.y = padded_axis(plot.y.low, highest, 6, format);
  Svg svg(fmt::format("Token speed-up over {} by budget", figure_name(findings.baseline)),
          "The tokens that the baseline would need for the same loss, over the tokens used. Higher is better.");
  return finish_over_budgets(svg, plot, lines, "speed-up", {plot.at(plot.x.low, 1), plot.at(plot.x.high, 1)});
}

}  // namespace lathe
