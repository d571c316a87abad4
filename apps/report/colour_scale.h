// Turns a map's values into colours.
#pragma once

#include <string>
#include <vector>

#include "apps/report/plot.h"

namespace lathe {

inline constexpr int kShades = 32;

// "#rrggbb", from dark violet to light yellow. Lightness rises in equal steps, so the order survives grey print and
// colour blindness. Both ends differ from light and from dark paper.
std::string colour_of(int shade);

struct ColourScale {
  PlotAxis axis;
  bool has_lower = false;  // values beyond the axis, which take the shade of its end
  bool has_higher = false;

  // Fits the finite `values`, but for a few that lie far out. Logarithmic if they span more than a factor of 4.
  explicit ColourScale(std::vector<double> values);

  int shade_of(double value) const;
  // A bar with its values below it.
  void draw(Svg& svg, const Box& bar) const;
};

// "0.0123", "3e-4", "12.3K".
std::string format_measure(double value);

}  // namespace lathe
