// A small panel for each arm: its final loss at each learning rate tried, over the other arms' in grey. All panels have
// the same axes, which hold every trial, so a wide valley means a less sensitive optimizer.
#include <fmt/core.h>

#include <cmath>
#include <iterator>
#include <tuple>

#include "apps/report/figures.h"
#include "apps/report/plot.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

constexpr double kStrip = 13;  // the height of the band above a panel, for the trials that have no loss

auto rank_of(const Run* run) { return std::tuple(!run->loss, run->loss.value_or(0)); }

struct Panel {
  std::string name;
  int series = 0;
  bool is_one_arm = true;
  std::map<double, const Run*> best{};  // by learning rate; the best over the other searched keys
  double unit = 1;                      // the learning rate that lies at 1 on the x axis

  double lowest_lr() const { return best.begin()->first; }
  double highest_lr() const { return best.rbegin()->first; }
  double best_lr() const {
    return std::ranges::min_element(best, {}, [](const auto& trial) { return rank_of(trial.second); })->first;
  }
  Line valley() const {
    Line line;
    for (const auto& [lr, run] : best) {
      if (const std::optional<double> loss = run->loss) line.points.push_back({lr / unit, *loss});
    }
    return line;
  }
};

// Plain runs were not tuned as arms, so those of one optimizer and length share a panel.
std::vector<Panel> gather_panels(const Comparison& comparison, const std::string& key) {
  std::vector<Panel> panels;
  for (const Entry& entry : comparison.entries) {
    const Run& winner = entry.winner();
    // A fallback's learning rate may vary without being searched, by following the main one.
    if (key != "optimizer.lr" && std::ranges::count(winner.searched, key) == 0) continue;
    std::string name = winner.is_trial ? entry.arm : winner.optimizer + " runs";
    if (comparison.budget == 0) name += ", " + format_tokens(static_cast<double>(winner.budget));
    auto panel = std::ranges::find(panels, name, &Panel::name);
    if (panel == panels.end()) panel = panels.insert(panel, {name, entry.series, winner.is_trial});
    for (const Run* run : entry.trials) {
      const double lr = run->number(key).value_or(0);
      if (lr < 1e-30 || lr > 1e30 || !(run->loss || run->diverged_or_failed())) continue;
      const Run*& best = panel->best[lr];
      if (best == nullptr || rank_of(run) < rank_of(best)) best = run;
    }
  }
  std::erase_if(panels, [](const Panel& panel) { return panel.best.size() < 2; });
  if (panels.size() > kMostArmsDrawn) panels.resize(kMostArmsDrawn);
  return panels;
}

// The lowest and the highest x of all panels.
std::pair<double, double> x_range(const std::vector<Panel>& panels) {
  return {std::ranges::min(mapped(panels, [](const Panel& panel) { return panel.lowest_lr() / panel.unit; })),
          std::ranges::max(mapped(panels, [](const Panel& panel) { return panel.highest_lr() / panel.unit; }))};
}

// On one axis of learning rates, would even the widest valley take less than half a panel?
bool lie_far_apart(const std::vector<Panel>& panels) {
  const auto [low, high] = x_range(panels);
  const auto ratios = mapped(panels, [](const Panel& panel) { return panel.highest_lr() / panel.lowest_lr(); });
  return std::sqrt(high / low) > std::ranges::max(ratios);
}

PlotAxis shared_x_axis(const std::vector<Panel>& panels, bool is_relative) {
  const auto [low, high] = x_range(panels);
  const double room = std::max(std::pow(high / low, 0.08), std::sqrt(10 * low / high));
  if (!is_relative) return learning_rate_axis(low / room, high * room);
  PlotAxis axis{low / room, high * room, true};
  const int stride = static_cast<int>(std::ceil(std::log2(axis.high / axis.low) / 3.7));
  for (int power = -3 * stride; power <= 3 * stride; power += stride) {
    const double value = std::exp2(power);
    if (value < axis.low || value > axis.high) continue;
    axis.ticks.push_back({value, fmt::format("{}{:g}", power < 0 ? "1/" : "", std::exp2(std::abs(power)))});
  }
  return axis;
}

PlotAxis shared_loss_axis(const std::vector<Line>& valleys) {
  std::vector<double> losses;
  for (const Line& line : valleys) std::ranges::copy(mapped(line.points, &Point::y), std::back_inserter(losses));
  return losses.empty() ? PlotAxis{} : axis_for_all(losses, 5);
}

// `strip` is 0 if no panel needs one.
void draw_panel(Svg& svg, const Plot& plot, const Panel& panel, double strip) {
  const Box& box = plot.box;
  const std::vector<std::string> name = fit_text(one_line(panel.name), box.width(), 2);
  const double best_lr = panel.best_lr();
  const double header = box.top - strip - 6;
  svg.text_lines({box.left, header - 11 - kLineHeight * static_cast<double>(name.size()) / 2}, name, "ink");
  if (panel.best.at(best_lr)->loss) svg.text({box.left, header}, "best at " + format_setting(best_lr), "muted small");
  if (strip > 0) svg.rectangle({box.left, box.top - strip, box.right, box.top}, "band");

  if (panel.is_one_arm) {
    svg.begin_series(panel.series);
  } else {
    svg.begin_colour(panel.series);
  }
  svg.line(mapped(panel.valley().points, [&](Point point) { return plot.at(point.x, point.y); }), "curve solid");
  for (const auto& [lr, run] : panel.best) {
    const Point at = plot.at(lr / panel.unit, run->loss.value_or(plot.y.high));
    const std::string tip =
        fmt::format("{} at {}: {}", run->arm, format_setting(lr), run->loss ? format_loss(*run->loss) : run->status);
    if (run->loss) {
      svg.marker(at, lr == best_lr ? Marker::dot : Marker::small_dot, tip);
    } else {
      svg.marker({at.x, box.top - strip / 2}, Marker::cross, tip);
    }
  }
  svg.end();
}

bool has_lost_trial(const Panel& panel) { return panel.valley().points.size() < panel.best.size(); }

}  // namespace

std::string sensitivity_figure(const Comparison& comparison, const std::string& key, const std::string& metric) {
  constexpr double kGap = 12;
  std::vector<Panel> panels = gather_panels(comparison, key);
  if (panels.empty()) return "";
  const bool is_relative = lie_far_apart(panels);
  for (Panel& panel : panels) panel.unit = is_relative ? panel.best_lr() : 1;
  const std::vector<Line> valleys = mapped(panels, &Panel::valley);
  Plot plot{{}, shared_x_axis(panels, is_relative), shared_loss_axis(valleys)};

  const int count = static_cast<int>(panels.size());
  const int rows = count > 16 ? (count + 4) / 5 : (count + 3) / 4;
  const int columns = (count + rows - 1) / rows;
  const double start = plot_left(plot.y);
  const double width = (kFigureWidth - kMargin - start + kGap) / columns - kGap;
  const double height = rows == 1 ? 180 : (rows < 4 ? 120 : 84);
  const double strip = std::ranges::any_of(panels, has_lost_trial) ? kStrip : 0;
  const auto is_long = [&](const Panel& panel) { return text_width(one_line(panel.name)) > width; };
  const double above = strip + 4 + kLineHeight * (std::ranges::any_of(panels, is_long) ? 3 : 2);

  Svg svg("Sensitivity to " + key,
          subtitle_of(comparison, false) + ". Each point is the best trial at that learning rate.");
  for (int i = 0; i < count; ++i) {
    const int row = i / columns;
    const double left = start + (i % columns) * (width + kGap);
    const double top = kContentTop + above + row * (above + height + kGap);
    plot.box = {left, top, left + width, top + height};
    plot.draw_y_axis(svg, "", i % columns == 0);
    plot.draw_x_axis(svg, "", i + columns >= count);
    draw_grey_lines(svg, plot, valleys);
    draw_panel(svg, plot, panels[i], strip);
  }
  const double bottom = plot.box.bottom;
  svg.upright_text({kMargin + 9, (kContentTop + above + bottom) / 2}, "final " + metric);
  svg.text({(start + kFigureWidth - kMargin) / 2, bottom + 33}, key + (is_relative ? " over the arm's best" : ""),
           "muted middle");
  std::vector<std::string> footnotes;
  if (count > 1) footnotes.emplace_back("Grey lines are the other panels' curves.");
  if (strip > 0) footnotes.emplace_back("×\u00a0Diverged or failed.");
  return svg.finish(bottom + 36, loss_scale_note(plot.y) + join(footnotes, " "));
}

}  // namespace lathe
