// A small panel for each arm: its final loss at each learning rate tried. All panels have the same scales, so that a
// wide valley means a forgiving optimizer.
#include <fmt/core.h>

#include <cmath>
#include <tuple>

#include "apps/report/figures.h"
#include "apps/report/plot.h"
#include "apps/report/statistics.h"
#include "apps/report/text.h"

namespace lathe {
namespace {

struct Panel {
  std::string name;
  int series = 0;
  bool is_one_arm = true;
  std::map<double, const Run*> best{};  // by rate, over the other keys that were searched

  double lowest_rate() const { return best.begin()->first; }
  double highest_rate() const { return best.rbegin()->first; }
};

auto rank_of(const Run* run) { return std::tuple(!run->loss, run->loss.value_or(0)); }

// Plain runs were not tuned as arms, so those of one optimizer and length share a panel.
std::vector<Panel> gather_panels(const Comparison& comparison, const std::string& key) {
  std::vector<Panel> panels;
  for (const Entry& entry : comparison.entries) {
    const Run& winner = entry.winner();
    // A fallback's rate that was not searched may still vary, by following the main one.
    if (key != "optimizer.lr" && std::ranges::count(winner.searched, key) == 0) continue;
    std::string name = winner.is_trial ? entry.arm : winner.optimizer + " runs";
    if (comparison.budget == 0) name += ", " + format_tokens(static_cast<double>(winner.budget));
    auto panel = std::ranges::find(panels, name, &Panel::name);
    if (panel == panels.end()) panel = panels.insert(panel, {name, entry.series, winner.is_trial});
    for (const Run* run : entry.trials) {
      const double rate = run->number(key).value_or(0);
      if (rate < 1e-30 || rate > 1e30 || !(run->loss || run->has_broken_down())) continue;
      const Run*& best = panel->best[rate];
      if (best == nullptr || rank_of(run) < rank_of(best)) best = run;
    }
  }
  std::erase_if(panels, [](const Panel& panel) { return panel.best.size() < 2; });
  if (panels.size() > kMostArmsDrawn) panels.resize(kMostArmsDrawn);
  return panels;
}

// From the best loss to beyond the ordinary arms' best, with most of the trials in view.
Axis shared_loss_axis(const std::vector<Panel>& panels) {
  std::vector<double> bests;
  std::vector<double> all;
  for (const Panel& panel : panels) {
    const auto first = std::ssize(all);
    for (const auto& [rate, run] : panel.best) {
      if (run->loss) all.push_back(*run->loss);
    }
    if (std::ssize(all) > first) bests.push_back(*std::min_element(all.begin() + first, all.end()));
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
  const std::string best_rate = winner->second->loss ? format_rate(winner->first) : "";
  const auto room = static_cast<size_t>((plot.box.width() - text_width(best_rate) - 8) / text_width("x"));
  svg.text({plot.box.left, plot.box.top - 11}, shorten(panel.name, room), "ink strong");
  svg.text({plot.box.right, plot.box.top - 11}, best_rate, "muted end");

  if (panel.is_one_arm) {
    svg.begin_series(panel.series);
  } else {
    svg.begin_group(series_style(panel.series));
  }
  svg.begin_clip(plot.box);
  svg.line(valley, "curve solid");
  svg.end();
  for (const auto& [rate, run] : panel.best) {
    const Point at = plot.inside(plot.at(rate, run->loss.value_or(plot.y.high)));
    const std::string tip =
        fmt::format("{} at {}: {}", run->arm, format_rate(rate), run->loss ? format_loss(*run->loss) : run->status);
    if (!run->loss) {
      svg.marker(at, Marker::cross, tip);
      continue;
    }
    if (rate == winner->first) svg.marker(at, Marker::ring, tip);
    svg.marker(at, *run->loss > plot.y.high ? Marker::above : Marker::small_dot, tip);
  }
  svg.end();
}

}  // namespace

std::string sensitivity_figure(const Comparison& comparison, const std::string& key, const std::string& metric) {
  constexpr double kLeft = 76;
  constexpr double kGap = 18;
  constexpr double kAbove = 26;  // a panel, for its name
  constexpr double kBelow = 24;  // for its ticks
  const std::vector<Panel> panels = gather_panels(comparison, key);
  if (panels.empty()) return "";
  const int count = static_cast<int>(panels.size());
  const int rows = (count + 3) / 4;
  const int columns = (count + rows - 1) / rows;
  const double width = (kFigureWidth - kMargin - kLeft + kGap) / columns - kGap;
  const double height = rows == 1 ? 230 : 112;

  const Axis losses = shared_loss_axis(panels);
  double span = 8;  // the factor between the ends of each panel
  double best_loss = losses.high;
  for (const Panel& panel : panels) {
    span = std::max(span, std::pow(panel.highest_rate() / panel.lowest_rate(), 1.18));
    for (const auto& [rate, run] : panel.best) best_loss = std::min(best_loss, run->loss.value_or(best_loss));
  }

  Svg svg("Sensitivity to " + key, describe_setting(comparison, false) +
                                       ". Each point is the best trial at that rate; all panels have one scale.");
  double bottom = 0;
  for (int i = 0; i < count; ++i) {
    const int row = i / columns;
    const double left = kLeft + (i % columns) * (width + kGap);
    const double top = kContentTop + kAbove + row * (kAbove + height + kBelow);
    const double centre = std::sqrt(panels[i].lowest_rate() * panels[i].highest_rate());
    const Plot plot{
        {left, top, left + width, top + height}, rate_axis(centre / std::sqrt(span), centre * std::sqrt(span)), losses};
    plot.draw_y_axis(svg, "", i % columns == 0);
    plot.draw_x_axis(svg, "");
    svg.line({plot.at(plot.x.low, best_loss), plot.at(plot.x.high, best_loss)}, "tie");
    draw_panel(svg, plot, panels[i]);
    bottom = plot.box.bottom;
  }
  svg.upright_text({kMargin + 9, (kContentTop + kAbove + bottom) / 2}, "final " + metric);
  svg.text({(kLeft + kFigureWidth - kMargin) / 2, bottom + 36}, key, "muted middle");
  return svg.finish(bottom + 38,
                    "The ring is the best rate, and the dotted line the best loss of all. ▲ Above the scale. "
                    "× Diverged or failed.");
}

}  // namespace lathe
