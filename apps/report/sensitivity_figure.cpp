// A small panel for each arm: its final loss at each learning rate tried. All panels have the same scales, so a
// wide valley means a less sensitive optimizer.
#include <fmt/core.h>

#include <cmath>
#include <tuple>

#include "apps/report/figures.h"
#include "apps/report/plot.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

struct Panel {
  std::string name;
  int series = 0;
  bool is_one_arm = true;
  std::map<double, const Run*> best{};  // by learning rate; the best over the other searched keys

  double lowest_lr() const { return best.begin()->first; }
  double highest_lr() const { return best.rbegin()->first; }
};

auto rank_of(const Run* run) { return std::tuple(!run->loss, run->loss.value_or(0)); }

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

// Starts at the best loss, and shows most trials and each arm's best unless that is an outlier.
PlotAxis shared_loss_axis(const std::vector<Panel>& panels) {
  std::vector<double> bests;
  std::vector<double> all;
  for (const Panel& panel : panels) {
    const std::vector<double> losses = known_values(std::views::values(panel.best), &Run::loss);
    all.insert(all.end(), losses.begin(), losses.end());
    if (!losses.empty()) bests.push_back(std::ranges::min(losses));
  }
  if (all.empty()) return {};
  const double low = std::ranges::min(bests);
  const double high = std::max(low + 1.3 * (largest_ordinary(bests) - low), quantile_of(all, 0.8));
  return padded_axis(low, high, 4);
}

void draw_panel(Svg& svg, const Plot& plot, const Panel& panel) {
  std::vector<Point> valley;
  auto winner = panel.best.begin();
  for (auto trial = panel.best.begin(); trial != panel.best.end(); ++trial) {
    if (trial->second->loss) valley.push_back(plot.at(trial->first, *trial->second->loss));
    if (rank_of(trial->second) < rank_of(winner->second)) winner = trial;
  }
  const std::string best_lr = winner->second->loss ? format_setting(winner->first) : "";
  const auto room = static_cast<size_t>((plot.box.width() - text_width(best_lr) - 8) / text_width("x"));
  svg.text({plot.box.left, plot.box.top - 11}, shorten(panel.name, room), "ink strong");
  svg.text({plot.box.right, plot.box.top - 11}, best_lr, "muted end");

  if (panel.is_one_arm) {
    svg.begin_series(panel.series);
  } else {
    svg.begin_group(series_style(panel.series));
  }
  svg.begin_clip(plot.box);
  svg.line(valley, "curve solid");
  svg.end();
  for (const auto& [lr, run] : panel.best) {
    const Point at = plot.inside(plot.at(lr, run->loss.value_or(plot.y.high)));
    const std::string tip =
        fmt::format("{} at {}: {}", run->arm, format_setting(lr), run->loss ? format_loss(*run->loss) : run->status);
    if (!run->loss) {
      svg.marker(at, Marker::cross, tip);
      continue;
    }
    if (lr == winner->first) svg.marker(at, Marker::ring, tip);
    svg.marker(at, *run->loss > plot.y.high ? Marker::above : Marker::small_dot, tip);
  }
  svg.end();
}

}  // namespace

std::string sensitivity_figure(const Comparison& comparison, const std::string& key, const std::string& metric) {
  constexpr double kLeft = 76;
  constexpr double kGap = 18;
  constexpr double kAbove = 26;  // space above a panel, for its name
  constexpr double kBelow = 24;  // and below, for its ticks
  const std::vector<Panel> panels = gather_panels(comparison, key);
  if (panels.empty()) return "";
  const int count = static_cast<int>(panels.size());
  const int rows = (count + 3) / 4;
  const int columns = (count + rows - 1) / rows;
  const double width = (kFigureWidth - kMargin - kLeft + kGap) / columns - kGap;
  const double height = rows == 1 ? 230 : 112;

  const PlotAxis losses = shared_loss_axis(panels);
  double ratio = 8;  // between the two ends of each panel's x axis
  double best_loss = losses.high;
  for (const Panel& panel : panels) {
    ratio = std::max(ratio, std::pow(panel.highest_lr() / panel.lowest_lr(), 1.18));
    for (const auto& [lr, run] : panel.best) best_loss = std::min(best_loss, run->loss.value_or(best_loss));
  }

  Svg svg("Sensitivity to " + key,
          subtitle_of(comparison, false) +
              ". Each point is the best trial at that learning rate; all panels have one scale.");
  double bottom = 0;
  for (int i = 0; i < count; ++i) {
    const int row = i / columns;
    const double left = kLeft + (i % columns) * (width + kGap);
    const double top = kContentTop + kAbove + row * (kAbove + height + kBelow);
    const double centre = std::sqrt(panels[i].lowest_lr() * panels[i].highest_lr());
    const Plot plot{{left, top, left + width, top + height},
                    learning_rate_axis(centre / std::sqrt(ratio), centre * std::sqrt(ratio)),
                    losses};
    plot.draw_y_axis(svg, "", i % columns == 0);
    plot.draw_x_axis(svg, "");
    svg.line({plot.at(plot.x.low, best_loss), plot.at(plot.x.high, best_loss)}, "tie");
    draw_panel(svg, plot, panels[i]);
    bottom = plot.box.bottom;
  }
  svg.upright_text({kMargin + 9, (kContentTop + kAbove + bottom) / 2}, "final " + metric);
  svg.text({(kLeft + kFigureWidth - kMargin) / 2, bottom + 36}, key, "muted middle");
  return svg.finish(bottom + 38,
                    "The ring is the best learning rate, and the dotted line the best loss. ▲ Above the scale. "
                    "× Diverged or failed.");
}

}  // namespace lathe
