#pragma once

#include <cstdint>

#include "runtime/config/section.h"

namespace lathe {

// The factor on every learning rate: a linear warm-up to 1, then the named shape down to final_lr_fraction.
struct Schedule {
  enum class Kind : uint8_t { constant, cosine, linear, wsd };
  enum class DecayShape : uint8_t { linear, cosine, one_minus_sqrt };

  Kind kind = Kind::linear;
  int64_t total_steps = 1;
  int64_t warmup_steps = 0;
  double decay_fraction = 0.2;  // wsd: the share of all steps that the final decay takes
  double final_lr_fraction = 0;
  DecayShape decay_shape = DecayShape::linear;  // wsd

  // Steps count from 1. No step is wasted on a factor of 0: the warm-up starts at 1 / warmup_steps, and the decay
  // would reach its end one step after the last.
  double factor(int64_t step) const;
  // For a step of another size, which takes the run from `begin` of these steps to `end`.
  double factor_between(double begin, double end) const;
};

// Reads and checks a `schedule` section. Whether the warm-up fits is checked only if the length `is_final`.
Schedule read_schedule(Section& keys, int64_t total_steps, bool is_final = true);

}  // namespace lathe
