// The parts that several figures share: grids, lines and legends.
#pragma once

#include <string>
#include <vector>

#include "apps/report/axis.h"
#include "apps/report/svg.h"

namespace lathe {

struct Plot {
  Box box;
  PlotAxis x;
  PlotAxis y;

  Point at(double x_value, double y_value) const;
  // Moves a point that is off the scale to its edge.
  Point inside(Point point) const;

  // Grid lines and their labels. Where labels would touch, only every second or third is written.
  void draw_x_axis(Svg& svg, const std::string& title, bool with_labels = true) const;
  void draw_y_axis(Svg& svg, const std::string& title, bool with_labels = true) const;
};

// The room that the labels of a y axis need to the left of the plot.
double labels_width(const PlotAxis& y);
// Where a plot can begin that has the y axis's title and labels before it.
double plot_left(const PlotAxis& y);

inline constexpr double kRowHeight = 17;
// A row for a name that takes two lines.
inline constexpr double kTallRowHeight = 31;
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

// Marks each line with its series' shape: at each point, or else at one along the way and at its end. The page shows
// the lines' values under the pointer, with `x_unit` after x.
void draw_lines(Svg& svg, const Plot& plot, const std::vector<Line>& lines, const std::string& x_unit,
                bool mark_points);
// Thin and grey, as a background to compare with.
void draw_grey_lines(Svg& svg, const Plot& plot, const std::vector<Line>& lines);

// Even groups of neighbours, each small enough for one plot: no two of its lines need have the same colour.
std::vector<std::vector<Line>> in_groups(const std::vector<Line>& lines);

double legend_width(const std::vector<Line>& lines);
// A plot of this height has room for long names to take two lines. A lower one cuts them to one, in rows of kRowHeight.
double legend_height(const std::vector<Line>& lines);
// Draws it between the plot and the right margin, in the order of the lines' ends: level with them as far as room
// allows, or else from the top. No line leads from a curve to its name, since it would look like more of the curve.
void draw_legend(Svg& svg, const Plot& plot, std::vector<Line> lines, bool level_with_ends);

}  // namespace lathe
