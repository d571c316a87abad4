// Axes, and the parts that several figures share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "apps/report/svg.h"

namespace lathe {

struct Tick {
  double value = 0;
  std::string label;
};

struct PlotAxis {
  double low = 0;
  double high = 1;
  bool is_logarithmic = false;
  std::vector<Tick> ticks{};

  // 0 at `low` and 1 at `high`.
  double fraction(double value) const;
};

using Format = std::function<std::string(double)>;

// With about `ticks` round values, by default written with as many decimals as they need.
PlotAxis linear_axis(double low, double high, int ticks, const Format& format = {});
// The same with some room around the values.
PlotAxis padded_axis(double low, double high, int ticks, const Format& format = {});
// Has ticks at the powers of ten and, if there is room, at 3 times those.
PlotAxis learning_rate_axis(double low, double high);

struct Plot {
  Box box;
  PlotAxis x;
  PlotAxis y;

  Point at(double x_value, double y_value) const;
  // Moves a point that is off the scale to its edge.
  Point inside(Point point) const;

  // Grid lines and their labels.
  void draw_x_axis(Svg& svg, const std::string& title) const;
  void draw_y_axis(Svg& svg, const std::string& title, bool with_labels = true) const;
};

inline constexpr double kRowHeight = 19;
inline constexpr const char* kSharedHardwareFootnote = "* Timed while other work may have shared the hardware.";

// An arm's name, cut to what a figure has room for.
std::string figure_name(const std::string& arm);

struct Line {
  int series = 0;
  std::string name;
  std::string value;           // beside the name in the legend
  std::vector<Point> points;   // in the axes' units, by ascending x
  bool ends_in_cross = false;  // the run diverged or failed
};

// The page shows the lines' values under the pointer, with `x_unit` after x.
void draw_lines(Svg& svg, const Plot& plot, const std::vector<Line>& lines, const std::string& x_unit,
                bool mark_points);

double legend_width(const std::vector<Line>& lines);
// Draws it to the right of the plot, in the order of the lines' ends. With `leaders`, a thin line joins each name to
// its line's end.
void draw_legend(Svg& svg, const Plot& plot, std::vector<Line> lines, bool leaders);

}  // namespace lathe
