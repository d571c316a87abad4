// Each function gives a stand-alone SVG file, or "" if there is nothing to show.
#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "apps/report/comparison.h"

namespace lathe {

// A figure with more arms would be unreadable, so it shows only the best.
inline constexpr size_t kMostArmsDrawn = 32;

inline std::span<const Entry> drawn_entries(const Comparison& comparison) {
  return std::span(comparison.entries).first(std::min(comparison.entries.size(), kMostArmsDrawn));
}

// "2.68B tokens, mean of 3 seeds": how a subtitle begins.
std::string subtitle_of(const Comparison& comparison, bool with_seeds);

// `metric` is the name of the final loss: "validation loss" or "training loss".
std::string final_loss_figure(const Comparison& comparison, const std::string& metric);
std::string speed_up_figure(const Comparison& comparison, const std::string& baseline);
std::string cost_figure(const Comparison& comparison);

std::string loss_by_tokens_figure(const Comparison& comparison);
std::string loss_by_time_figure(const Comparison& comparison);
std::string loss_by_budget_figure(const Findings& findings, const std::string& metric);
std::string speed_up_by_budget_figure(const Findings& findings);

// `key` names a learning rate.
std::string sensitivity_figure(const Comparison& comparison, const std::string& key, const std::string& metric);

}  // namespace lathe
