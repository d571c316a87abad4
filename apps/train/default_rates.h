// The learning rates and the warm-up that a run gets where its configuration gives none.
// docs/configuration.md has the table, its sources and how close it comes to tuned values.
#pragma once

#include <cstdint>
#include <string>

#include "apps/train/config.h"

namespace lathe {

// The rates are listed for this width, and narrower models get the same.
inline constexpr int64_t kListedWidth = 128;

// Adds `lr` and `fallback.lr` to an `optimizer` section that lacks them. `read` is that section as it was read.
ConfigNode with_default_rates(ConfigNode section, const OptimizerConfig& read, int64_t width);

// Fills in the rates and warm-ups that `tree`, from which `config` was read, leaves open.
void choose_default_rates(const ConfigNode& tree, RunConfig& config);

// Replaces what was chosen by what the earlier run had, so that no resume or branch changes its rates unasked.
void keep_default_rates(const RunConfig& earlier, RunConfig& config);

// "optimizer.lr=0.003 and schedule.warmup_steps=66, for width 128 and 200 steps", or "" if nothing was chosen.
std::string describe_default_rates(const RunConfig& config);

}  // namespace lathe
