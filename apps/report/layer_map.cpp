#include "apps/report/layer_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "apps/report/colour_scale.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"

namespace lathe {
namespace {

constexpr int kNotFinite = kShades;  // in place of a shade

// Where a bin is drawn, in whole pixels.
struct Strip {
  size_t bin = 0;
  int left = 0;
  int right = 0;
};

// A measurement colours the steps that are nearest to it. Where some are missing, a blank remains.
std::vector<Strip> strips_of(const History& history, const Plot& plot) {
  std::vector<Strip> strips;
  std::vector<double> gaps;
  double before = 0;
  for (size_t i = 0; i < kStepBins; ++i) {
    if (history.bins[i].first_step == 0) continue;
    strips.push_back({i});
    gaps.push_back(history.bins[i].first_step - std::exchange(before, history.bins[i].last_step));
  }
  const double usual_gap = quantile_of(gaps, 0.5);
  gaps.push_back(usual_gap);
  const auto reach = [&](size_t gap) { return std::min(gaps[gap], usual_gap) / 2; };
  const auto pixel = [&](double step) { return static_cast<int>(std::lround(plot.at(step, plot.y.low).x)); };
  int limit = pixel(plot.x.high);
  for (size_t i = strips.size(); i-- > 0;) {  // from the right, so that a narrow last bin can push the others aside
    const StepBin& bin = history.bins[strips[i].bin];
    const int least_width = i + 1 == strips.size() ? 5 : 2;  // the last is where a run diverges
    strips[i].right = std::min(limit, pixel(bin.last_step + reach(i + 1)));
    strips[i].left = std::min(strips[i].right - least_width, pixel(bin.first_step - reach(i)));
    limit = strips[i].left;
  }
  return strips;
}

// Each shade is one path of thick strokes, at about 8 bytes a cell. A rectangle for each would take 70.
class Cells {
 public:
  void add(int shade, int left, int right, int y) {
    Pen& pen = pens_.at(shade);
    pen.path += fmt::format("m{} {}h{}", left - pen.x, y - pen.y, right - left);
    pen.x = right;
    pen.y = y;
  }

  // Cells that are not finite are red with white stripes. `height` is even, so that the edges are whole.
  void draw(Svg& svg, int height) const {
    svg.begin_group("", fmt::format(R"( fill="none" stroke-width="{}" shape-rendering="crispEdges")", height));
    for (int shade = 0; shade <= kNotFinite; ++shade) {
      if (pens_.at(shade).path.empty()) continue;
      const std::string path = attribute("d", pens_.at(shade).path);
      svg.add_shape("path", attribute("stroke", shade == kNotFinite ? "#e5202e" : colour_of(shade)) + path, "");
      if (shade == kNotFinite) svg.add_shape("path", R"( stroke="#fff" stroke-dasharray="0 2 1 1")" + path, "");
    }
    svg.end();
  }

 private:
  struct Pen {
    std::string path;
    int x = 0;
    int y = 0;
  };
  std::array<Pen, kShades + 1> pens_;
};

std::vector<double> measured_values(const std::vector<Band>& bands) {
  std::vector<double> values;
  for (const Band& band : bands) {
    for (const auto& [layer, row] : band.rows) {
      std::ranges::copy_if(row, std::back_inserter(values), [](float value) { return !std::isnan(value); });
    }
  }
  return values;
}

struct MapPainter {
  const History& history;
  const Diagnostic& diagnostic;
  Box box;  // only its sides count
  std::vector<Strip> strips;
  ColourScale scale;

  // Joins neighbours of one shade.
  void add_row(Cells& cells, const BinnedRow& row, int y) const {
    const auto shade_at = [&](size_t strip) {
      const float value = row[strips[strip].bin];
      return std::isnan(value) ? -1 : (std::isinf(value) ? kNotFinite : scale.shade_of(value));
    };
    for (size_t first = 0, end = 1; first < strips.size(); first = end++) {
      const int shade = shade_at(first);
      while (end < strips.size() && strips[end].left == strips[end - 1].right && shade_at(end) == shade) ++end;
      if (shade >= 0) cells.add(shade, strips[first].left, strips[end - 1].right, y);
    }
  }

  // "mlp.up layer 3: largest 41.5 at step 120".
  std::string tip_of(const Band& band, int layer, const BinnedRow& row) const {
    const auto trouble = [&](float value) {
      if (std::isnan(value)) return -INFINITY;
      return diagnostic.trouble_is_low && std::isfinite(value) ? -value : value;
    };
    const auto worst = std::ranges::max_element(row, {}, trouble);
    const StepBin& bin = history.bins.at(worst - row.begin());
    const std::string value = (diagnostic.trouble_is_low ? "least " : "largest ") + format_measure(*worst);
    return fmt::format(
        "{}{}{}: {} {}", shorten(band.kind, 80), band.kind.empty() || layer == kNoLayer ? "" : ", ",
        layer == kNoLayer ? "" : fmt::format("layer {}", layer), std::isinf(*worst) ? "not finite" : value,
        bin.first_step == bin.last_step ? fmt::format("at step {:.0f}", bin.last_step)
                                        : fmt::format("in steps {:.0f} to {:.0f}", bin.first_step, bin.last_step));
  }

  // Returns its bottom.
  int draw_band(Svg& svg, const Band& band, int top) const {
    const int count = static_cast<int>(band.rows.size());
    const int height = 2 * std::clamp((diagnostic.is_by_layer ? 128 : 24) / count, 1, diagnostic.is_by_layer ? 9 : 6);
    const int label_every = height >= 12 ? 1 : (height >= 6 ? 2 : 20 / height);
    Cells cells;
    int y = top;
    for (const auto& [layer, row] : band.rows) {
      add_row(cells, row, y + height / 2);
      y += height;
    }
    cells.draw(svg, height);
    double row_top = top;
    for (int i = 0; const auto& [layer, row] : band.rows) {
      svg.rectangle({box.left, row_top, box.right, row_top + height}, "area", tip_of(band, layer, row));
      const bool has_room = i % label_every == 0 && (height >= 12 || y - row_top >= 10);
      if (layer != kNoLayer && has_room) {
        svg.text({box.left - 5, row_top + height / 2.0 + 4}, std::to_string(layer), "muted small end");
      }
      row_top += height;
      ++i;
    }
    svg.text({box.left - 23, (top + y) / 2.0 + 4}, diagnostic.is_by_layer ? "layer" : shorten(band.kind, 21),
             "ink small end");
    return y;
  }
};

}  // namespace

double draw_layer_map(Svg& svg, const History& history, size_t map, const Plot& above, double top) {
  const std::vector<Band>& bands = history.maps.at(map);
  std::vector<double> values = measured_values(bands);
  const bool has_non_finite = std::erase(values, INFINITY) > 0;
  const MapPainter painter{history, kDiagnostics.at(map), above.box, strips_of(history, above), ColourScale(values)};

  svg.text({above.box.left, top + 22}, painter.diagnostic.title, "ink strong");
  const Box bar{above.box.right - 232, top, above.box.right - 16, top + 9};
  if (!values.empty()) painter.scale.draw(svg, bar);
  if (has_non_finite) {
    const int left = static_cast<int>(kMargin);
    Cells key;
    key.add(kNotFinite, left, left + 14, static_cast<int>(top) + 18);
    key.draw(svg, 10);
    svg.text({left + 19.0, top + 22}, "not finite", "muted small");
  }
  constexpr int kGap = 4;
  int y = static_cast<int>(top) + 30;
  for (const Band& band : bands) y = painter.draw_band(svg, band, y) + kGap;
  return y - kGap;
}

}  // namespace lathe
