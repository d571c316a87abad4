#include "apps/report/history_figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "apps/report/colour_scale.h"
#include "apps/report/layer_map.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

constexpr double kLeft = 152;
constexpr double kRight = kFigureWidth - kMargin - 8;
constexpr double kPlotHeight = 96;
constexpr size_t kMostSpikesMarked = 50;

// Keeps the lowest and the highest of each stretch of points, so that a spike survives.
std::vector<Point> extremes_of(const std::vector<Point>& points) {
  const size_t stretch = 1 + points.size() / 256;
  std::vector<Point> kept;
  for (size_t first = 0; first < points.size(); first += stretch) {
    const auto part = std::span(points).subspan(first, std::min(stretch, points.size() - first));
    const auto [lowest, highest] = std::ranges::minmax_element(part, {}, &Point::y);
    kept.push_back(*std::min(lowest, highest));
    if (lowest != highest) kept.push_back(*std::max(lowest, highest));
  }
  return kept;
}

// Leaves a gap where a value is not finite. A point alone becomes a dot.
void draw_curve(Svg& svg, const Plot& plot, const std::vector<Point>& points, const char* colour) {
  svg.begin_group(colour);
  svg.begin_clip({plot.box.left - 3, plot.box.top, plot.box.right + 3, plot.box.bottom});
  std::vector<Point> piece;
  const auto end_piece = [&] {
    if (piece.size() == 1) svg.marker(piece[0], Marker::small_dot);
    if (piece.size() > 1) svg.line(piece, "curve");
    piece.clear();
  };
  for (const Point& point : extremes_of(points)) {
    if (std::isfinite(point.y)) {
      piece.push_back(plot.at(point.x, point.y));
    } else {
      end_piece();
    }
  }
  end_piece();
  svg.end();
  svg.end();
}

std::string tip_of(const Spike& spike) {
  const std::string start = fmt::format("Spike at step {:.0f}: ", spike.first_step);
  if (std::isinf(spike.peak.loss))
    return fmt::format("{}the loss is not finite at step {:.0f}", start, spike.peak.step);
  return fmt::format("{}from {} to {} at step {:.0f}", start, format_loss(spike.usual), format_loss(spike.peak.loss),
                     spike.peak.step);
}

// Stacks panels that share the axis of steps.
class Panels {
 public:
  Panels(const History& history, const std::string& title, const std::string& subtitle)
      : history_(history), svg_(title, subtitle), marked_(history.spikes) {
    std::ranges::stable_sort(marked_, {}, [](const Spike& spike) { return -spike.peak.loss; });
    marked_.resize(std::min(marked_.size(), kMostSpikesMarked));
    const double last_step = std::max(history.losses.empty() ? 1 : history.losses.back().step,
                                      std::ranges::max(history.bins, {}, &StepBin::last_step).last_step);
    plot_.x = linear_axis(0, last_step, static_cast<int>(std::min(6.0, last_step)),
                          [](double step) { return step < 1e4 ? fmt::format("{:.0f}", step) : format_tokens(step); });
    plot_.box = {kLeft, 0, kRight, kContentTop - 22};
    add_loss();
  }

  void add_map(size_t map) {
    if (history_.maps.at(map).empty()) return;
    plot_.box.bottom = draw_layer_map(svg_, history_, map, plot_, plot_.box.bottom + 34);
    plot_.box.top = plot_.box.bottom - 1;  // no grid over the cells
    plot_.box.bottom += 5;
    plot_.draw_x_axis(svg_, "");
    for (const Spike& spike : marked_) mark(spike, {plot_.at(spike.peak.step, plot_.y.low).x, plot_.box.bottom - 1});
    has_map_ = true;
  }

  void add_noise_scale() {
    const auto scales = mapped(noise_scales(history_), [](const NoiseScale& at) { return Point{at.step, at.tokens}; });
    if (scales.empty()) return;
    std::vector<Point> batches(history_.losses.size());
    for (size_t i = 0; i < batches.size(); ++i) batches[i] = {history_.losses[i].step, history_.batch_tokens[i]};
    std::vector<double> values = history_.batch_tokens;
    for (const Point& scale : scales) {
      if (!std::isnan(scale.y)) values.push_back(scale.y);
    }
    if (values.empty()) return;
    const auto bounded = [](double tokens) { return std::clamp(tokens, 1e-3, 1e15); };
    PlotAxis axis = learning_rate_axis(bounded(std::ranges::min(values)) / 2, 2 * bounded(std::ranges::max(values)));
    for (Tick& tick : axis.ticks) tick.label = format_measure(tick.value);
    add_plot("Gradient noise scale, in tokens", axis);
    draw_curve(svg_, plot_, batches, "c1 d1");
    draw_curve(svg_, plot_, scales, "c0");
    add_key(kRight - 184, "c0", "smoothed");
    add_key(kRight - 84, "c1 d1", "batch size");
  }

  std::string finish() {
    svg_.text({(kLeft + kRight) / 2, plot_.box.bottom + 34}, "step", "muted middle");
    std::vector<std::string> notes;
    if (!marked_.empty()) notes.emplace_back("▲ The peak of a loss spike.");
    if (marked_.size() < history_.spikes.size())
      notes.push_back(fmt::format("The {} highest are marked.", marked_.size()));
    if (std::ranges::count(history_.losses, INFINITY, &StepLoss::loss) > 0) notes.emplace_back("× Not finite.");
    const auto joins_steps = [](const StepBin& bin) { return bin.last_step > bin.first_step; };
    if (has_map_ && std::ranges::any_of(history_.bins, joins_steps)) {
      notes.emplace_back("A cell that spans several measured steps shows the largest value, or the least stable rank.");
    }
    return svg_.finish(plot_.box.bottom + 36, join(notes, " "));
  }

 private:
  void add_plot(const char* title, const PlotAxis& axis) {
    plot_.box.top = plot_.box.bottom + 44;
    plot_.box.bottom = plot_.box.top + kPlotHeight;
    plot_.y = axis;
    svg_.text({kLeft, plot_.box.top - 9}, title, "ink strong");
    plot_.draw_y_axis(svg_, "");
    plot_.draw_x_axis(svg_, "");
  }

  void add_loss() {
    std::vector<double> losses = mapped(history_.losses, &StepLoss::loss);
    std::erase(losses, INFINITY);
    const PlotAxis axis = losses.empty() ? PlotAxis{} : axis_for_all(losses, 4);
    add_plot(axis.is_logarithmic ? "Training loss, with high values compressed" : "Training loss", axis);
    draw_curve(svg_, plot_, mapped(history_.losses, [](const StepLoss& at) { return Point{at.step, at.loss}; }), "c0");
    for (const Spike& spike : marked_) mark(spike, plot_.inside(plot_.at(spike.peak.step, spike.peak.loss)));
  }

  void mark(const Spike& spike, Point at) {
    svg_.begin_group("c4");
    if (std::isinf(spike.peak.loss)) {
      svg_.marker(at, Marker::cross, tip_of(spike));
    } else {
      svg_.add_shape("path", fmt::format(R"( class="dot" d="M{:.1f} {:.1f}l4 7h-8z")", at.x, at.y - 4), tip_of(spike));
    }
    svg_.end();
  }

  void add_key(double left, const char* colour, const char* name) {
    const double y = plot_.box.top - 13;
    svg_.begin_group(colour);
    svg_.line({{left, y}, {left + 22, y}}, "curve swatch");
    svg_.end();
    svg_.text({left + 28, y + 4}, name, "muted small");
  }

  const History& history_;
  Svg svg_;
  std::vector<Spike> marked_;
  Plot plot_;  // of the last panel
  bool has_map_ = false;
};

}  // namespace

std::vector<Figure> history_figures(const History& history, const std::string& subtitle) {
  if (history.measured_steps == 0) return {{"loss", Panels(history, "Loss at each step", subtitle).finish()}};
  Panels layers(history, "Diagnostics by layer", subtitle);
  std::vector<Figure> figures = {{"layers", ""}};
  for (size_t map = 0; map < kDiagnostics.size(); ++map) {
    if (kDiagnostics[map].is_by_layer) {
      layers.add_map(map);
    } else if (!history.maps[map].empty()) {
      Panels parameters(history, fmt::format("{} by parameter and layer", kDiagnostics[map].title), subtitle);
      parameters.add_map(map);
      figures.push_back({kDiagnostics[map].key, parameters.finish()});
      std::ranges::replace(figures.back().name, '_', '-');
    }
  }
  layers.add_noise_scale();
  figures[0].svg = layers.finish();
  return figures;
}

std::string describe_spikes(const std::vector<Spike>& spikes) {
  if (spikes.empty()) return "no loss spike";
  return fmt::format(
      "{}, at step{} {}", counted(std::ssize(spikes), "loss spike"), spikes.size() > 1 ? "s" : "",
      list_some(mapped(spikes, [](const Spike& spike) { return fmt::format("{:.0f}", spike.first_step); })));
}

}  // namespace lathe
