#include "apps/report/scaling_figure.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/report/figures.h"
#include "apps/report/plot.h"
#include "apps/report/tables.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

using Kind = Chart::Kind;

// Each with the readings that have a value, by ascending x.
std::vector<Trend> drawn_trends(const Chart& chart) {
  std::vector<Trend> trends = chart.trends;
  for (Trend& trend : trends) {
    std::erase_if(trend.readings, [](const Reading& one) { return !(one.x > 0 && one.y.value > 0.0); });
    std::ranges::stable_sort(trend.readings, {}, &Reading::x);
  }
  std::erase_if(trends, [](const Trend& trend) { return trend.readings.empty(); });
  if (trends.size() > kMostArmsDrawn) trends.resize(kMostArmsDrawn);
  return trends;
}

bool shows_fit(const Chart& chart, const Trend& trend) {
  return chart.kind != Kind::speed_up && trend.law.exponent.value;
}

Line line_of(const Chart& chart, const Trend& trend) {
  Line line;
  line.series = trend.series;
  line.name = trend.arm;
  const Measure& last = trend.readings.back().y;
  line.value = chart.format(*last.value) + (last.shared_hardware ? "*" : "");
  if (chart.kind == Kind::loss || chart.kind == Kind::rate) {
    if (std::ranges::any_of(chart.trends, [&](const Trend& one) { return shows_fit(chart, one); }))
      line.value = "no fit";
    if (shows_fit(chart, trend)) line.value = fmt::format("slope {:.3f}", *trend.law.exponent.value);
  }
  line.points = mapped(trend.readings, [&](const Reading& one) {
    return Point{one.x, shows_fit(chart, trend) ? trend.law.at(one.x) : *one.y.value};
  });
  return line;
}

// Has a tick at each size that is clear of the one before.
PlotAxis size_axis(const Chart& chart, std::vector<double> sizes) {
  std::ranges::sort(sizes);
  const double room = std::max(1.05, std::pow(sizes.back() / sizes.front(), 0.08));
  PlotAxis axis{sizes.front() / room, sizes.back() * room, true};
  for (const double x : sizes) {
    if (axis.ticks.empty() || axis.fraction(x) - axis.fraction(axis.ticks.back().value) > 0.1) {
      axis.ticks.push_back({x, chart.format_x(x)});
    }
  }
  return axis;
}

// Logarithmic, so that a power law is straight. Its ticks are round: 1, 2 and 5 times a power of ten, if those suffice.
PlotAxis value_axis(const Chart& chart, double low, double high) {
  const double room = std::max(1.01, std::pow(high / low, 0.05));
  const Format format = chart.kind == Kind::cost ? format_tokens : chart.format;
  PlotAxis axis{low / room, high * room, true};
  if (high < 6 * low) {
    axis.ticks = linear_axis(axis.low, axis.high, 6, format).ticks;
    return axis;
  }
  for (int power = static_cast<int>(std::floor(std::log10(axis.low))); std::pow(10.0, power) < axis.high; ++power) {
    for (const double factor : {1, 2, 5}) {
      const double value = factor * std::pow(10.0, power);
      if (value < axis.low || value > axis.high || (factor > 1 && high > 1e4 * low)) continue;
      axis.ticks.push_back({value, format(value)});
    }
  }
  return axis;
}

// Holds all values, and the intervals as far as they do not flatten those.
Plot plot_of(const Chart& chart, const std::vector<Trend>& trends, const std::vector<Line>& lines) {
  std::vector<double> sizes;
  std::vector<double> values(chart.kind == Kind::speed_up ? 1 : 0, 1.0);
  std::vector<double> ends;
  for (const Trend& trend : trends) {
    for (const Reading& one : trend.readings) {
      sizes.push_back(one.x);
      values.push_back(*one.y.value);
      if (shows_fit(chart, trend)) values.push_back(trend.law.at(one.x));
      if (const std::optional<Interval> interval = one.y.interval())
        ends.insert(ends.end(), {interval->low, interval->high});
    }
  }
  const auto [least, most] = std::ranges::minmax(values);
  const double reach = std::clamp(std::sqrt(most / least), 1.3, 2.0);
  std::erase_if(ends, [](double end) { return !std::isfinite(end); });
  for (const double end : ends) values.push_back(std::clamp(end, least / reach, most * reach));
  const double height = std::max(340.0, kRowHeight * static_cast<double>(lines.size() + 2));
  return {{92, kContentTop + 4, kFigureWidth - kMargin - legend_width(lines), kContentTop + 4 + height},
          size_axis(chart, sizes),
          value_axis(chart, std::ranges::min(values), std::ranges::max(values))};
}

bool is_unbounded(const Measure& measure) {
  const std::optional<Interval> interval = measure.interval();
  return interval && !std::isfinite(interval->high - interval->low);
}

// From a value to one end of its interval. A bar that goes on beyond the scale has no cap.
void draw_bar(Svg& svg, const Plot& plot, Point from, double end) {
  if (!std::isfinite(end)) return svg.line({from, plot.inside({from.x, from.y - std::copysign(22.0, end)})}, "tie");
  const double y = plot.at(plot.x.low, std::clamp(end, plot.y.low, plot.y.high)).y;
  svg.line({from, {from.x, y}}, "ring");
  if (end > plot.y.low && end < plot.y.high) svg.line({{from.x - 2.5, y}, {from.x + 2.5, y}}, "ring");
}

// `shift` moves the arm sideways, in pixels.
void draw_trend(Svg& svg, const Plot& plot, const Chart& chart, const Trend& trend, double shift) {
  const auto at = [&](double x, double y) {
    const Point point = plot.at(x, y);
    return Point{point.x + shift, point.y};
  };
  svg.begin_series(trend.series);
  svg.line(mapped(line_of(chart, trend).points, [&](Point point) { return at(point.x, point.y); }), "curve");
  for (const Reading& one : trend.readings) {
    if (const std::optional<Interval> interval = one.y.interval()) {
      for (const double end : {interval->low, interval->high}) draw_bar(svg, plot, at(one.x, *one.y.value), end);
    }
    svg.marker(at(one.x, *one.y.value), Marker::dot,
               fmt::format("{} at {} {}: {}", trend.arm, chart.format_x(one.x), chart.x_unit(),
                           format_measure(one.y, chart.format)));
  }
  svg.end();
}

}  // namespace

std::string scaling_figure(const Chart& chart) {
  const std::vector<Trend> trends = drawn_trends(chart);
  if (std::ranges::none_of(trends, [](const Trend& trend) { return trend.readings.size() > 1; })) return "";
  const std::vector<Line> lines = mapped(trends, [&](const Trend& trend) { return line_of(chart, trend); });
  const Plot plot = plot_of(chart, trends, lines);
  const auto any_reading = [&](auto test) {
    return std::ranges::any_of(
        trends, [&](const Trend& trend) { return std::ranges::any_of(trend.readings, test, &Reading::y); });
  };
  const bool has_intervals = any_reading([](const Measure& y) { return !y.draws.empty(); });
  const bool has_fits = std::ranges::any_of(trends, [&](const Trend& trend) { return shows_fit(chart, trend); });

  std::string subtitle = has_intervals ? "Bars are 95% intervals over seeds." : "With one seed the noise is unknown.";
  if (has_fits) subtitle += " A line with a slope is a fitted power law.";
  if (chart.kind == Kind::speed_up) subtitle += " Higher is better.";
  if (chart.kind == Kind::cost) subtitle += " Targets: " + shorten(join(chart.sizes, "; "), 80) + ".";
  Svg svg(chart.title, subtitle);
  plot.draw_y_axis(svg, chart.quantity);
  plot.draw_x_axis(svg, chart.kind == Kind::loss ? "training FLOPs" : "non-embedding parameters");
  if (chart.kind == Kind::speed_up) svg.line({plot.at(plot.x.low, 1), plot.at(plot.x.high, 1)}, "reference");
  const auto count = static_cast<double>(trends.size());
  const double spacing = has_intervals && chart.kind != Kind::loss ? std::min(7.0, 60 / count) : 0;
  for (size_t i = trends.size(); i-- > 0;) {
    draw_trend(svg, plot, chart, trends[i], spacing * (static_cast<double>(i) - (count - 1) / 2));
  }
  draw_legend(svg, plot, lines, false);
  std::vector<std::string> footnotes;
  if (spacing > 0) footnotes.emplace_back("The arms of one size are set side by side.");
  if (any_reading(is_unbounded)) footnotes.emplace_back("A dotted bar is unbounded.");
  if (any_reading(&Measure::shared_hardware)) footnotes.emplace_back(kSharedHardwareFootnote);
  return svg.finish(plot.box.bottom + 36, join(footnotes, " "));
}

}  // namespace lathe
