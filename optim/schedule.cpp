#include "optim/schedule.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "runtime/base/log.h"

namespace lathe {
namespace {

int64_t share_of_steps(double fraction, int64_t steps) { return std::llround(fraction * static_cast<double>(steps)); }

// From 1 down to 0, as `progress` goes from 0 to 1. 1 - sqrt is from Hägele et al. 2024, arXiv:2405.18392.
double left_at(Schedule::DecayShape shape, double progress) {
  if (shape == Schedule::DecayShape::cosine) return (1 + std::cos(std::numbers::pi * progress)) / 2;
  return 1 - (shape == Schedule::DecayShape::one_minus_sqrt ? std::sqrt(progress) : progress);
}

}  // namespace

double Schedule::factor(int64_t step) const {
  return factor_between(static_cast<double>(step - 1), static_cast<double>(step));
}

double Schedule::factor_between(double begin, double end) const {
  if (const auto warmup = static_cast<double>(warmup_steps); begin < warmup) return std::min(1.0, end / warmup);
  const int64_t decay_steps =
      kind == Kind::wsd ? share_of_steps(decay_fraction, total_steps) : total_steps - warmup_steps;
  const double decayed = begin - static_cast<double>(total_steps - decay_steps);
  if (kind == Kind::constant || decayed <= 0) return 1;
  const double progress = std::min(1.0, decayed / static_cast<double>(decay_steps));
  const double left = left_at(kind == Kind::cosine ? DecayShape::cosine : decay_shape, progress);
  return final_lr_fraction + (1 - final_lr_fraction) * left;
}

Schedule read_schedule(Section& keys, int64_t total_steps, bool is_final) {
  Schedule schedule{.total_steps = total_steps};
  keys.read_enum("name", schedule.kind, {"constant", "cosine", "linear", "wsd"});
  std::optional<double> warmup_fraction;
  std::optional<int64_t> warmup_steps = keys.has("warmup_fraction") ? std::nullopt : std::optional<int64_t>(0);
  keys.read("warmup_steps", warmup_steps, kNonNegative);
  keys.read("warmup_fraction", warmup_fraction, kFraction);
  if (schedule.kind == Schedule::Kind::wsd) {
    keys.read("decay_fraction", schedule.decay_fraction, {0, 1, false, true});
    keys.read_enum("decay_shape", schedule.decay_shape, {"linear", "cosine", "1-sqrt"});
  }
  if (schedule.kind != Schedule::Kind::constant) keys.read("final_lr_fraction", schedule.final_lr_fraction, kFraction);
  keys.finish("for the " + keys.resolved().find("name")->text + " schedule");

  if (warmup_steps && warmup_fraction) {
    keys.reject("warmup_fraction", "and warmup_steps are both given; keep one, and set the other to null");
  }
  schedule.warmup_steps = warmup_steps ? *warmup_steps : share_of_steps(*warmup_fraction, total_steps);
  if (!is_final) return schedule;
  if (schedule.kind == Schedule::Kind::wsd) {
    const int64_t decay_steps = share_of_steps(schedule.decay_fraction, total_steps);
    if (schedule.warmup_steps + decay_steps > total_steps) {
      keys.reject(
          "decay_fraction",
          fmt::format(
              "= {} gives {} steps of decay, which with {} of warm-up exceed the run's {}; lower {} to {} or less{}",
              schedule.decay_fraction, decay_steps, schedule.warmup_steps, total_steps, keys.path_of("warmup_steps"),
              total_steps - decay_steps,
              keys.has("warmup_fraction") ? " in place of " + keys.path_of("warmup_fraction") : ""));
    }
  }
  if (schedule.warmup_steps > total_steps) {
    warn(fmt::format("{} = {} exceeds the run's {} steps, so the learning rate never reaches its peak",
                     keys.path_of("warmup_steps"), schedule.warmup_steps, total_steps));
  }
  return schedule;
}

}  // namespace lathe
