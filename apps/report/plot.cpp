#include "apps/report/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

constexpr double kLeaderWidth = 30;
constexpr double kSwatchWidth = 22;

// Rounds to 1, 2 or 5 times a power of ten.
double round_step(double target) {
  const double power = std::pow(10.0, std::floor(std::log10(target)));
  const double ratio = target / power;
  if (ratio < 1.42) return power;
  return power * (ratio < 3.17 ? 2 : (ratio < 7.08 ? 5 : 10));
}

// Returns the positions nearest to the ascending `targets` that are a row apart and within [least, most]. After
// subtracting i rows from target i, this is isotonic regression: neighbours that are out of order take their mean.
std::vector<double> spread_out(const std::vector<double>& targets, double least, double most) {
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
    offset += kRowHeight;
  }
  std::vector<double> positions;
  for (const Pool& pool : pools) {
    const double base = std::max(least, std::min(pool.mean, most - offset + kRowHeight));
    for (int i = 0; i < pool.count; ++i) positions.push_back(base + kRowHeight * static_cast<double>(positions.size()));
  }
  return positions;
}

void draw_line(Svg& svg, const Plot& plot, const Line& line) {
  std::vector<Point> pixels;
  std::vector<std::string> values;
  for (size_t i = 0; i < line.points.size(); ++i) {
    if (i + 1 < line.points.size() && line.points[i + 1].x <= plot.x.low) continue;  // all of it would be clipped
    pixels.push_back(plot.at(line.points[i].x, line.points[i].y));
    values.push_back(fmt::format("{:.4g},{:.5g}", line.points[i].x, line.points[i].y));
  }
  svg.line(pixels, "curve", attribute("data-values", join(values, " ")));
}

void mark_line(Svg& svg, const Plot& plot, const Line& line, bool mark_points) {
  for (const Point& point : line.points) {
    const bool is_last = &point == &line.points.back();
    if (point.x < plot.x.low || !(is_last || mark_points)) continue;
    const Point at = plot.inside(plot.at(point.x, point.y));
    if (is_last && line.ends_in_cross) {
      svg.marker(at, Marker::cross);
    } else {
      svg.marker(at, point.y > plot.y.high ? Marker::above : Marker::small_dot);
    }
  }
}

}  // namespace

double PlotAxis::fraction(double value) const {
  return is_logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
}

PlotAxis linear_axis(double low, double high, int ticks, const Format& format) {
  PlotAxis axis{low, std::max(high, low + 1e-6 * std::max(1.0, std::abs(low)))};
  const double step = round_step((axis.high - low) / ticks);
  const int decimals = static_cast<int>(std::clamp(-std::floor(std::log10(step) + 1e-9), 0.0, 9.0));
  for (int i = 0; i <= 2 * ticks; ++i) {
    const double value = (std::ceil(low / step - 1e-9) + i) * step;
    if (!(value <= axis.high + 1e-9 * step)) break;
    const std::string plain = std::abs(value) < 1e5 ? fmt::format("{:.{}f}", value, decimals) : format_setting(value);
    axis.ticks.push_back({value, format ? format(value) : plain});
  }
  return axis;
}

PlotAxis padded_axis(double low, double high, int ticks, const Format& format) {
  const double room = high - low > 1e-4 ? 0.06 * (high - low) : 0.01;
  return linear_axis(low - room, high + room, ticks, format);
}

PlotAxis learning_rate_axis(double low, double high) {
  PlotAxis axis{low, high, true};
  const double decades = std::log10(high / low);
  const int stride = static_cast<int>(std::clamp(std::ceil(decades / 4), 1.0, 1e3));
  for (int power = static_cast<int>(std::floor(std::log10(low))); std::pow(10.0, power) <= high; power += stride) {
    for (const double factor : {1, 3}) {
      const double value = factor * std::pow(10.0, power);
      if (value >= low && value <= high && (factor == 1 || decades < 2.2)) {
        axis.ticks.push_back({value, format_setting(value)});
      }
    }
  }
  return axis;
}

// Clamps points far outside the plot, which only give a line its direction.
Point Plot::at(double x_value, double y_value) const {
  const auto bounded = [](double fraction) { return std::clamp(fraction, -100.0, 100.0); };
  return {box.left + bounded(x.fraction(x_value)) * box.width(),
          box.bottom - bounded(y.fraction(y_value)) * box.height()};
}

Point Plot::inside(Point point) const {
  return {std::clamp(point.x, box.left, box.right), std::clamp(point.y, box.top, box.bottom)};
}

void Plot::draw_x_axis(Svg& svg, const std::string& title) const {
  for (const Tick& tick : x.ticks) {
    const double position = at(tick.value, y.low).x;
    svg.line({{position, box.top}, {position, box.bottom}}, "grid");
    svg.text({position, box.bottom + 15}, tick.label, "muted small middle");
  }
  svg.line({{box.left, box.bottom}, {box.right, box.bottom}}, "axis");
  if (!title.empty()) svg.text({(box.left + box.right) / 2, box.bottom + 34}, title, "muted middle");
}

void Plot::draw_y_axis(Svg& svg, const std::string& title, bool with_labels) const {
  for (const Tick& tick : y.ticks) {
    const double position = at(x.low, tick.value).y;
    svg.line({{box.left, position}, {box.right, position}}, "grid");
    if (with_labels) svg.text({box.left - 6, position + 4}, tick.label, "muted small end");
  }
  if (!title.empty()) svg.upright_text({kMargin + 9, (box.top + box.bottom) / 2}, title);
}

std::string figure_name(const std::string& arm) { return shorten(arm, 26); }

void draw_lines(Svg& svg, const Plot& plot, const std::vector<Line>& lines, const std::string& x_unit,
                bool mark_points) {
  svg.begin_group("plot", attribute("data-unit", x_unit));
  svg.rectangle(plot.box, "area");
  for (const Line& line : std::views::reverse(lines)) {  // the first is the best, and goes on top
    if (line.points.empty()) continue;
    svg.begin_series(line.series);
    svg.begin_clip(plot.box);
    draw_line(svg, plot, line);
    svg.end();
    mark_line(svg, plot, line, mark_points);
    svg.end();
  }
  svg.end();
}

double legend_width(const std::vector<Line>& lines) {
  double name = 0;
  double value = 0;
  for (const Line& line : lines) {
    name = std::max(name, text_width(figure_name(line.name)));
    value = std::max(value, text_width(line.value));
  }
  return kLeaderWidth + kSwatchWidth + 6 + name + 10 + value;
}

void draw_legend(Svg& svg, const Plot& plot, std::vector<Line> lines, bool leaders) {
  const auto end_of = [&](const Line& line) {
    const bool is_lost = line.points.empty() || line.ends_in_cross;
    return is_lost ? Point{0, -1e9} : plot.at(line.points.back().x, line.points.back().y);
  };
  std::ranges::reverse(lines);
  std::ranges::stable_sort(lines, {}, [&](const Line& line) { return end_of(line).y; });
  const std::vector<double> targets =
      mapped(lines, [&](const Line& line) { return leaders ? plot.inside(end_of(line)).y : plot.box.bottom; });
  const std::vector<double> rows = spread_out(targets, plot.box.top, plot.box.bottom - 4);

  const double left = plot.box.right + kLeaderWidth;
  const double right = plot.box.right + legend_width(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    const double y = rows[i];
    const Point end = plot.inside(end_of(lines[i]));
    svg.begin_series(lines[i].series, "key");
    svg.rectangle({left, y - kRowHeight / 2, right, y + kRowHeight / 2}, "area");
    if (leaders && !lines[i].points.empty() && !lines[i].ends_in_cross && lines[i].points.back().x >= plot.x.low) {
      svg.line({{end.x + 4, end.y}, {plot.box.right + 7, end.y}, {left - 3, y}}, "leader");
    }
    svg.line({{left, y}, {left + kSwatchWidth, y}}, "curve swatch");
    svg.text({left + kSwatchWidth + 6, y + 4}, figure_name(lines[i].name), "ink");
    svg.text({right, y + 4}, lines[i].value, "muted end");
    svg.end();
  }
}

}  // namespace lathe
