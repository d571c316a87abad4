#include "apps/report/colour_scale.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "apps/report/statistics.h"
#include "apps/report/text.h"

namespace lathe {
namespace {

int srgb_byte(double light) {
  light = std::clamp(light, 0.0, 1.0);
  const double encoded = light <= 0.0031308 ? 12.92 * light : 1.055 * std::pow(light, 1 / 2.4) - 0.055;
  return static_cast<int>(std::lround(255 * encoded));
}

}  // namespace

// A spiral through Oklab (Ottosson 2020), in which equal distances look equal. It is narrowest at cyan, as sRGB is.
std::string colour_of(int shade) {
  const double t = shade / (kShades - 1.0);
  const double lightness = std::lerp(0.32, 0.91, t);
  const double chroma = 0.09 + 0.25 * (t - 0.4) * (t - 0.4);
  const double hue = std::lerp(310, 102, t) * std::numbers::pi / 180;
  const double a = chroma * std::cos(hue);
  const double b = chroma * std::sin(hue);
  // The responses of the eye's cones to long, medium and short waves.
  const double l = std::pow(lightness + 0.3963378 * a + 0.2158038 * b, 3);
  const double m = std::pow(lightness - 0.1055613 * a - 0.0638542 * b, 3);
  const double s = std::pow(lightness - 0.0894842 * a - 1.2914855 * b, 3);
  return fmt::format("#{:02x}{:02x}{:02x}", srgb_byte(4.0767417 * l - 3.3077116 * m + 0.2309699 * s),
                     srgb_byte(-1.2684380 * l + 2.6097574 * m - 0.3413194 * s),
                     srgb_byte(-0.0041961 * l - 0.7034186 * m + 1.7076147 * s));
}

// Zeros, such as the updates at a learning rate of 0, do not rule out a logarithmic scale.
ColourScale::ColourScale(std::vector<double> values) {
  if (values.empty()) return;
  const auto [least, most] = std::ranges::minmax(values);
  if (least >= 0 && most > 0) std::erase(values, 0.0);
  const double low = quantile_of(values, 0.02);
  const double high = quantile_of(values, 0.98);
  axis.low = std::max(std::ranges::min(values), low > 0 ? low / 2 : 2 * low - std::abs(high));
  axis.high = std::min(most, high + 3 * std::abs(high));
  axis.high = std::max(axis.high, axis.low + (axis.low == 0 ? 1 : 0.02 * std::abs(axis.low)));
  axis.is_logarithmic = axis.low > 0 && axis.high > 4 * axis.low;
  has_lower = least < axis.low;
  has_higher = most > axis.high;
}

int ColourScale::shade_of(double value) const {
  return std::min(kShades - 1, static_cast<int>(kShades * axis.fraction(std::clamp(value, axis.low, axis.high))));
}

void ColourScale::draw(Svg& svg, const Box& bar) const {
  const double width = bar.width() / kShades;
  for (int shade = 0; shade < kShades; ++shade) {
    svg.begin_group("", attribute("fill", colour_of(shade)));
    svg.rectangle({bar.left + shade * width, bar.top, bar.right, bar.bottom}, "");  // overlaps leave no seams
    svg.end();
  }
  for (const double t : {0.0, 1.0 / 3, 2.0 / 3, 1.0}) {
    const double x = std::lerp(bar.left, bar.right, t);
    const double value =
        axis.is_logarithmic ? axis.low * std::pow(axis.high / axis.low, t) : std::lerp(axis.low, axis.high, t);
    const char* bound = t == 0 && has_lower ? "≤" : (t == 1 && has_higher ? "≥" : "");
    svg.line({{x, bar.bottom}, {x, bar.bottom + 3}}, "axis");
    svg.text({x, bar.bottom + 14}, bound + format_measure(value), "muted small middle");
  }
  if (axis.is_logarithmic) svg.text({bar.left - 8, bar.bottom}, "log scale", "muted small end");
}

std::string format_measure(double value) {
  return value >= 999.5 && value < 1e12 ? format_tokens(value) : format_setting(value);
}

}  // namespace lathe
