#include "apps/report/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>

#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

constexpr double kLegendGap = 16;
constexpr double kSwatchWidth = 26;
constexpr double kNameWidth = 124;

// Returns the positions nearest to the ascending `targets` that are a `row` apart and within [least, most]. After
// subtracting i rows from target i, this is isotonic regression: neighbours that are out of order take their mean.
std::vector<double> spread_out(const std::vector<double>& targets, double row, double least, double most) {
  struct Pool {
    double mean;
    int count;
  };
  std::vector<Pool> pools;
  double offset = 0;
  for (const double target : targets) {
    Pool pool{target - offset, 1};
    for (; !pools.empty() && pools.back().mean > pool.mean; pools.pop_back()) {
      const Pool& above = pools.back();
      pool = {(pool.mean * pool.count + above.mean * above.count) / (pool.count + above.count),
              pool.count + above.count};
    }
    pools.push_back(pool);
    offset += row;
  }
  std::vector<double> positions;
  for (const Pool& pool : pools) {
    const double base = std::max(least, std::min(pool.mean, most - offset + row));
    for (int i = 0; i < pool.count; ++i) positions.push_back(base + row * static_cast<double>(positions.size()));
  }
  return positions;
}

// The smallest n for which every nth label stays clear of the next. Each has its middle and its length along the axis.
size_t label_stride(const std::vector<double>& middles, const std::vector<double>& lengths) {
  for (size_t stride = 1;; ++stride) {
    bool is_clear = true;
    for (size_t i = stride; i < middles.size(); i += stride) {
      is_clear = is_clear && std::abs(middles[i] - middles[i - stride]) >= (lengths[i] + lengths[i - stride]) / 2;
    }
    if (is_clear) return stride;
  }
}

// Without the start that would be clipped.
std::span<const Point> shown_points(const Plot& plot, const Line& line) {
  std::span<const Point> points = line.points;
  while (points.size() > 1 && points[1].x <= plot.x.low) points = points.subspan(1);
  return points;
}

std::vector<Point> pixels_of(const Plot& plot, const Line& line) {
  return mapped(shown_points(plot, line), [&](Point point) { return plot.at(point.x, point.y); });
}

void draw_line(Svg& svg, const Plot& plot, const Line& line) {
  const std::vector<std::string> values =
      mapped(shown_points(plot, line), [](Point point) { return fmt::format("{:.4g},{:.5g}", point.x, point.y); });
  svg.begin_clip(plot.box);
  svg.line(pixels_of(plot, line), "curve", attribute("data-values", join(values, " ")));
  svg.end();
}

void mark_line(Svg& svg, const Plot& plot, const Line& line, bool mark_points) {
  const std::span<const Point> points = shown_points(plot, line);
  // Each colour has its own place along the way, so that the marks of close lines do not cover each other.
  const size_t along = points.size() * (line.series * 3 % kColours + 2) / (kColours + 3);
  for (size_t i = 0; i < points.size(); ++i) {
    const bool is_last = i + 1 == points.size();
    const bool is_above = points[i].y > plot.y.high;
    if (points[i].x < plot.x.low || !(is_last || mark_points || (i == along && !is_above))) continue;
    const Point at = plot.inside(plot.at(points[i].x, points[i].y));
    if (is_last && line.ends_in_cross) {
      svg.marker(at, Marker::cross);
    } else {
      svg.marker(at, is_above ? Marker::above : Marker::dot);
    }
  }
}

std::vector<std::string> legend_name(const Line& line, size_t most_lines) {
  return fit_text(one_line(line.name), kNameWidth, most_lines);
}

}  // namespace

// Clamps points far outside the plot, which only give a line its direction.
Point Plot::at(double x_value, double y_value) const {
  const auto bounded = [](double fraction) { return std::clamp(fraction, -100.0, 100.0); };
  return {box.left + bounded(x.fraction(x_value)) * box.width(),
          box.bottom - bounded(y.fraction(y_value)) * box.height()};
}

Point Plot::inside(Point point) const {
  return {std::clamp(point.x, box.left, box.right), std::clamp(point.y, box.top, box.bottom)};
}

void Plot::draw_x_axis(Svg& svg, const std::string& title, bool with_labels) const {
  const std::vector<double> lengths =
      mapped(x.ticks, [](const Tick& tick) { return 0.92 * text_width(tick.label) + 6; });
  std::vector<double> middles(x.ticks.size());
  for (size_t i = 0; i < x.ticks.size(); ++i) {
    const double position = at(x.ticks[i].value, y.low).x;
    svg.line({{position, box.top}, {position, box.bottom}}, "grid");
    svg.line({{position, box.bottom}, {position, box.bottom + 3}}, "axis");
    const double inset = lengths[i] / 2 - 6;  // so that a label hardly reaches past the plot
    middles[i] = std::max(box.left + inset, std::min(position, box.right - inset));
  }
  const size_t stride = label_stride(middles, lengths);
  for (size_t i = 0; with_labels && i < middles.size(); i += stride) {
    svg.text({middles[i], box.bottom + 17}, x.ticks[i].label, "muted small middle");
  }
  svg.line({{box.left, box.bottom}, {box.right, box.bottom}}, "axis");
  if (!title.empty()) svg.text({(box.left + box.right) / 2, box.bottom + 33}, title, "muted middle");
}

void Plot::draw_y_axis(Svg& svg, const std::string& title, bool with_labels) const {
  const std::vector<double> middles = mapped(y.ticks, [&](const Tick& tick) { return at(x.low, tick.value).y; });
  const size_t stride = label_stride(middles, std::vector(middles.size(), kLineHeight - 1));
  for (size_t i = 0; i < middles.size(); ++i) {
    svg.line({{box.left, middles[i]}, {box.right, middles[i]}}, "grid");
    if (with_labels && i % stride == 0) svg.text({box.left - 6, middles[i] + 4}, y.ticks[i].label, "muted small end");
  }
  if (!title.empty()) svg.upright_text({kMargin + 9, (box.top + box.bottom) / 2}, title);
}

double labels_width(const PlotAxis& y) { return 0.92 * text_width(mapped(y.ticks, &Tick::label)) + 6; }

double plot_left(const PlotAxis& y) { return kMargin + kLineHeight + 4 + labels_width(y); }

std::string figure_name(const std::string& arm) { return shorten(arm, 26); }

void draw_lines(Svg& svg, const Plot& plot, const std::vector<Line>& lines, const std::string& x_unit,
                bool mark_points) {
  svg.begin_group("plot", attribute("data-unit", x_unit));
  svg.rectangle(plot.box, "area");
  for (const Line& line : std::views::reverse(lines)) {  // the first is the best, and goes on top
    if (line.points.empty()) continue;
    svg.begin_series(line.series);
    draw_line(svg, plot, line);
    mark_line(svg, plot, line, mark_points);
    svg.end();
  }
  svg.end();
}

void draw_grey_lines(Svg& svg, const Plot& plot, const std::vector<Line>& lines) {
  svg.begin_clip(plot.box);
  for (const Line& line : lines) svg.line(pixels_of(plot, line), "other");
  svg.end();
}

std::vector<std::vector<Line>> in_groups(const std::vector<Line>& lines) {
  std::vector<std::vector<Line>> groups((lines.size() + kColours - 1) / kColours);
  for (size_t i = 0; i < lines.size(); ++i) groups[i * groups.size() / lines.size()].push_back(lines[i]);
  return groups;
}

double legend_width(const std::vector<Line>& lines) {
  double name = 0;
  for (const Line& line : lines) name = std::max(name, std::min(kNameWidth, text_width(one_line(line.name))));
  return kLegendGap + kSwatchWidth + 5 + name + 8 + text_width(mapped(lines, &Line::value));
}

double legend_height(const std::vector<Line>& lines) {
  const bool is_tall = std::ranges::any_of(lines, [](const Line& line) { return legend_name(line, 2).size() > 1; });
  return (is_tall ? kTallRowHeight : kRowHeight) * static_cast<double>(lines.size());
}

void draw_legend(Svg& svg, const Plot& plot, std::vector<Line> lines, bool level_with_ends) {
  if (lines.empty()) return;
  const bool has_room = plot.box.height() + 1 >= legend_height(lines);
  const double row = has_room ? legend_height(lines) / static_cast<double>(lines.size()) : kRowHeight;
  const auto end_of = [&](const Line& line) {
    const bool is_lost = line.points.empty() || line.ends_in_cross;
    return is_lost ? Point{0, -1e9} : plot.at(line.points.back().x, line.points.back().y);
  };
  std::ranges::reverse(lines);
  std::ranges::stable_sort(lines, {}, [&](const Line& line) { return end_of(line).y; });
  const std::vector<double> targets =
      mapped(lines, [&](const Line& line) { return level_with_ends ? plot.inside(end_of(line)).y : plot.box.top; });
  const std::vector<double> rows = spread_out(targets, row, plot.box.top + row / 2, plot.box.bottom - row / 2);

  const double left = plot.box.right + kLegendGap;
  const double right = kFigureWidth - kMargin;
  for (size_t i = 0; i < lines.size(); ++i) {
    const double y = rows[i];
    svg.begin_series(lines[i].series, "key");
    svg.rectangle({left, y - row / 2, right, y + row / 2}, "area");
    svg.line({{left, y}, {left + kSwatchWidth, y}}, "curve");
    svg.marker({left + kSwatchWidth / 2, y}, Marker::dot);
    svg.text_lines({left + kSwatchWidth + 5, y}, legend_name(lines[i], has_room ? 2 : 1), "ink");
    svg.text({right, y + 4}, lines[i].value, "muted end");
    svg.end();
  }
}

}  // namespace lathe
