// The figures with a line for each arm.
#include <fmt/core.h>

#include <cmath>
#include <iterator>
#include <set>

#include "apps/report/figures.h"
#include "apps/report/plot.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

constexpr double kPlotGap = 30;  // between two plots, one above the other

// The plots of several groups are lower than a single one.
double plot_height(const std::vector<Line>& group, size_t groups) {
  return std::max(groups == 1 ? 230.0 : 150.0, legend_height(group));
}

// A curve needs at least four evaluations.
bool has_validation_curves(std::span<const Entry> entries) {
  const auto has_curve = [](const Entry& entry) { return entry.validation.size() >= 4; };
  return std::ranges::any_of(entries, has_curve) &&
         std::ranges::all_of(entries, [&](const Entry& entry) { return !entry.loss || has_curve(entry); });
}

// The lines that the axes must fit: those of finished or running runs if there are any, else all.
std::vector<Line> typical_lines(std::vector<Line> lines) {
  std::erase_if(lines, [](const Line& line) { return line.points.empty(); });
  if (!std::ranges::all_of(lines, &Line::ends_in_cross)) std::erase_if(lines, std::mem_fn(&Line::ends_in_cross));
  return lines;
}

// The lowest and highest loss of the lines from that fraction of their own length on.
std::pair<double, double> loss_range(const std::vector<Line>& lines, double fraction) {
  std::vector<double> losses;
  for (const Line& line : lines) {
    losses.push_back(line.points.back().y);
    const double x = fraction * line.points.back().x;
    const auto first = std::ranges::lower_bound(line.points, x, {}, &Point::x);
    for (const Point& point : std::ranges::subrange(first, line.points.end())) losses.push_back(point.y);
    if (first == line.points.begin() || first == line.points.end()) continue;
    const Point& before = *std::prev(first);
    losses.push_back(std::lerp(before.y, first->y, (x - before.x) / (first->x - before.x)));
  }
  return {std::ranges::min(losses), std::ranges::max(losses)};
}

double last_x(const Line& line) { return line.points.empty() ? 0 : line.points.back().x; }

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

// The axes for the last quarter of a group's lines, or of `all` if it has no points. A far outlier does not count.
Plot enlarged_end(const std::vector<Line>& group, const std::vector<Line>& all, const Format& format) {
  constexpr double kFrom = 0.75;
  std::vector<Line> lines = typical_lines(group);
  if (lines.empty()) lines = typical_lines(all);
  const double worst = largest_ordinary(mapped(lines, [](const Line& line) { return line.points.back().y; }));
  std::erase_if(lines, [&](const Line& line) { return line.points.back().y > worst; });
  const auto [shortest, longest] = std::ranges::minmax(mapped(lines, last_x));
  const double end = std::max(longest, std::ranges::max(mapped(group, last_x)));
  const auto [low, high] = loss_range(lines, kFrom);
  return {
      {}, linear_axis(kFrom * shortest, end + 0.04 * (end - kFrom * shortest), 3, format), padded_axis(low, high, 4)};
}

// A row of two plots for each group of arms: the whole run, and its end.
std::string curves_figure(const Comparison& comparison, const XQuantity& quantity) {
  const std::span<const Entry> entries = drawn_entries(comparison);
  const bool validates = has_validation_curves(entries);
  const bool is_time = quantity.is_time();
  const std::vector<Line> lines = curve_lines(entries, quantity, 0.15);
  const std::vector<Line> rough = curve_lines(entries, quantity, 0.03);  // so that spikes still show
  const double longest = std::ranges::max(mapped(lines, last_x));
  if (longest <= 0) return "";

  const std::vector<std::vector<Line>> groups = in_groups(lines);
  const std::vector<std::vector<Line>> rough_groups = in_groups(rough);
  const auto [low, high] = loss_range(typical_lines(rough), 0);
  Plot whole{{}, linear_axis(0, 1.04 * longest, 3, quantity.format), logarithmic_axis(low, high, 6)};
  const double left = plot_left(whole.y);
  const double right = kFigureWidth - kMargin - legend_width(lines);
  const double divide = std::lerp(left, right, 0.38);
  std::vector<Plot> ends =
      mapped(groups, [&](const auto& group) { return enlarged_end(group, lines, quantity.format); });
  const double end_left =
      divide + 10 + std::ranges::max(mapped(ends, [](const Plot& end) { return labels_width(end.y); }));

  Svg svg(fmt::format("{} loss against {}", validates ? "Validation" : "Training", is_time ? "time" : "tokens"),
          subtitle_of(comparison, true) + (is_time ? ". Evaluating and saving are not counted." : "."));
  double top = kContentTop + 18;
  svg.text({left, top - 9}, "The whole run", "ink");
  svg.text({end_left, top - 9}, "Its end, enlarged", "ink");
  bool any_above = false;
  for (size_t i = 0; i < groups.size(); ++i) {
    Plot& end = ends[i];
    whole.box = {left, top, divide, top + plot_height(groups[i], groups.size())};
    end.box = {end_left, top, right, whole.box.bottom};
    top = whole.box.bottom + kPlotGap;
    whole.draw_y_axis(svg, validates ? "validation loss" : "training loss");
    end.draw_y_axis(svg, "");
    for (const Plot* plot : {&whole, &end}) plot->draw_x_axis(svg, i + 1 == groups.size() ? quantity.title : "");
    const Point from = whole.inside(whole.at(end.x.low, end.y.high));
    const Point to = whole.inside(whole.at(end.x.high, end.y.low));
    svg.rectangle({from.x, from.y, to.x, to.y}, "inset");
    svg.rectangle(end.box, "frame");
    if (groups.size() > 1) draw_grey_lines(svg, end, lines);
    draw_lines(svg, whole, rough_groups[i], quantity.unit, false);
    draw_lines(svg, end, groups[i], quantity.unit, false);
    draw_legend(svg, end, groups[i], groups.size() == 1 && !is_time);
    for (const Line& line : typical_lines(groups[i])) any_above = any_above || line.points.back().y > end.y.high;
  }

  std::vector<std::string> footnotes = {"The left scale is logarithmic."};
  if (groups.size() > 1) footnotes.emplace_back("The best arms are in the first row; grey lines are the other rows'.");
  if (!validates) footnotes.emplace_back("Smoothed, and more so on the right.");
  if (any_above) footnotes.emplace_back("↑\u00a0Ends above the scale.");
  if (std::ranges::any_of(lines, &Line::ends_in_cross)) footnotes.emplace_back("×\u00a0Diverged or failed.");
  if (is_time && std::ranges::any_of(entries, &Entry::shared_hardware)) {
    footnotes.emplace_back(kSharedHardwareFootnote);
  }
  return svg.finish(whole.box.bottom + 36, join(footnotes, " "));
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

std::vector<double> values_of(const std::vector<Line>& lines, double Point::* coordinate) {
  std::vector<double> values;
  for (const Line& line : lines) std::ranges::copy(mapped(line.points, coordinate), std::back_inserter(values));
  return values;
}

// `reference` gives the grey band's value at a number of tokens, if there is one.
std::string finish_over_budgets(Svg& svg, const PlotAxis& y, const std::vector<Line>& lines, const std::string& title,
                                const std::function<double(double)>& reference) {
  const std::vector<double> all_budgets = values_of(lines, &Point::x);
  const std::set<double> budgets(all_budgets.begin(), all_budgets.end());
  const double room = std::pow(*budgets.rbegin() / *budgets.begin(), 0.05);
  Plot plot{{}, {*budgets.begin() / room, *budgets.rbegin() * room, true}, y};
  for (const double budget : budgets) plot.x.ticks.push_back({budget, format_tokens(budget)});
  Line band;
  for (int i = 0; reference && i <= 40; ++i) {
    const double tokens = *budgets.begin() * std::pow(*budgets.rbegin() / *budgets.begin(), i / 40.0);
    band.points.push_back({tokens, reference(tokens)});
  }

  // Single points do not hide each other's course, and gain more from one tall plot.
  const bool is_crowded = std::ranges::count_if(lines, spans_budgets) > kColours;
  const std::vector<std::vector<Line>> groups = is_crowded ? in_groups(lines) : std::vector(1, lines);
  double top = kContentTop + 4;
  for (const std::vector<Line>& group : groups) {
    plot.box = {plot_left(y), top, kFigureWidth - kMargin - legend_width(lines),
                top + plot_height(group, groups.size())};
    top = plot.box.bottom + kPlotGap;
    plot.draw_y_axis(svg, title);
    plot.draw_x_axis(svg, &group == &groups.back() ? "token budget" : "");
    svg.begin_clip(plot.box);
    svg.line(mapped(band.points, [&](Point point) { return plot.at(point.x, point.y); }), "reference");
    svg.end();
    if (is_crowded) draw_grey_lines(svg, plot, lines);
    draw_lines(svg, plot, group, "tokens", true);
    draw_legend(svg, plot, group, false);
  }
  return svg.finish(plot.box.bottom + 36,
                    loss_scale_note(y) + (is_crowded ? "Thin grey lines are the arms of the other plots." : ""));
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
  std::function<double(double)> fit;
  if (findings.law.value) fit = [law = *findings.law.value](double tokens) { return law.loss_at(tokens); };
  Svg svg(fmt::format("Final {} by budget", metric),
          "Each point is an arm's best at that budget." +
              (fit ? fmt::format(" The grey band is the fit to {}.", figure_name(findings.baseline)) : ""));
  return finish_over_budgets(svg, axis_for_all(values_of(lines, &Point::y), 6), lines, metric, fit);
}

std::string speed_up_by_budget_figure(const Findings& findings) {
  const std::vector<Line> lines =
      lines_over_budgets(findings, [](const Entry& entry) { return entry.speed_up.value; }, format_factor);
  if (std::ranges::count_if(lines, spans_budgets) < 2) return "";
  const auto [low, high] = std::ranges::minmax(values_of(lines, &Point::y));
  const PlotAxis factors = padded_axis(std::min(low, 1.0), std::max(high, 1.0), 5, format_factor);
  Svg svg(fmt::format("Token speed-up over {} by budget", figure_name(findings.baseline)),
          "The tokens that the baseline would need for the same loss, over those used.");
  return finish_over_budgets(svg, factors, lines, "speed-up", [](double) { return 1.0; });
}

}  // namespace lathe
