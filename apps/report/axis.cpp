#include "apps/report/axis.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/report/statistics.h"
#include "apps/report/text.h"

namespace lathe {
namespace {

// Rounds to 1, 2 or 5 times a power of ten.
double round_step(double target) {
  const double power = std::pow(10.0, std::floor(std::log10(target)));
  const double ratio = target / power;
  if (ratio < 1.42) return power;
  return power * (ratio < 3.17 ? 2 : (ratio < 7.08 ? 5 : 10));
}

}  // namespace

double PlotAxis::fraction(double value) const {
  if (!is_logarithmic) return (value - low) / (high - low);
  return std::log(std::max(value - origin, 0.0) / (low - origin)) / std::log((high - origin) / (low - origin));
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

// Offers ever finer round values, and takes those that keep their distance from the ticks so far.
PlotAxis logarithmic_axis(double low, double high, int ticks, double origin) {
  const double near = std::clamp(low - origin, 1e-6, 1e200);
  const double far = std::max(std::min(high - origin, 1e200), 1.01 * near);
  const double room = std::pow(far / near, 0.08);
  PlotAxis axis{origin + near / room, origin + far * room, true, {}, origin};
  const double gap = 0.8 / ticks;
  for (int power = static_cast<int>(std::min(std::log10(std::abs(origin) + far), 300.0)); power > -9; --power) {
    for (const double step : {std::pow(10.0, power), std::pow(10.0, power) / 2}) {
      for (int i = 0; i < 10 && std::ssize(axis.ticks) < ticks; ++i) {
        const double value = (std::ceil(axis.low / step) + i) * step;
        const auto is_near = [&](const Tick& tick) {
          return std::abs(axis.fraction(tick.value) - axis.fraction(value)) < gap;
        };
        const bool is_too_fine = axis.ticks.size() > 2 && axis.fraction(value + step) - axis.fraction(value) < gap / 3;
        if (value > axis.high || is_too_fine || std::ranges::any_of(axis.ticks, is_near)) continue;
        axis.ticks.push_back({value, fmt::format("{:.5g}", value)});
      }
    }
  }
  std::ranges::sort(axis.ticks, {}, &Tick::value);
  return axis;
}

PlotAxis axis_for_all(const std::vector<double>& values, int ticks) {
  const auto [low, high] = std::ranges::minmax(values);
  const double usual = std::max(quantile_of(values, 0.5) - low, 2e-3);
  return high - low < 5 * usual ? padded_axis(low, high, ticks) : logarithmic_axis(low, high, ticks, low - usual / 2);
}

std::string loss_scale_note(const PlotAxis& axis) {
  if (!axis.is_logarithmic) return "";
  return fmt::format("The loss scale is logarithmic in the distance from {:.4g}. ", axis.origin);
}

}  // namespace lathe
