// The scale of an axis, and its ticks.
#pragma once

#include <functional>
#include <string>
#include <vector>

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
  double origin = 0;  // a logarithmic axis measures the distance from here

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

// Logarithmic in the distance from `origin`, with some room around the values and at most `ticks` round ones.
PlotAxis logarithmic_axis(double low, double high, int ticks, double origin = 0);
// Holds all the values. It is linear, unless a few high ones would flatten the rest: then it is logarithmic in the
// distance from just below the lowest.
PlotAxis axis_for_all(const std::vector<double>& values, int ticks);
// A sentence for the footnote if that axis of losses is not linear, else "".
std::string loss_scale_note(const PlotAxis& axis);

}  // namespace lathe
