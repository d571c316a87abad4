#include "apps/train/batch_sizes.h"

#include <algorithm>

#include "runtime/base/integer.h"

namespace lathe {

// The stages are laid out backwards from the ramp's end. What whole steps leave of one stage's share goes to the stage
// before, and the smallest size divides all that is left.
BatchSizes::BatchSizes(int64_t full_size, int64_t seq_len, const std::optional<BatchRamp>& ramp)
    : seq_len_(seq_len), stages_{{full_size, INT64_MAX}} {
  if (!ramp) return;
  const int64_t smaller_sizes = full_size / ramp->from - 1;
  const int64_t total = round_up(ramp->tokens, full_size * seq_len);
  int64_t end = total;
  for (int64_t k = smaller_sizes; k >= 1; --k) {
    const int64_t step_tokens = k * ramp->from * seq_len;
    const int64_t steps = (end - total / smaller_sizes * (k - 1)) / step_tokens;
    if (steps > 0) stages_.push_back({k * ramp->from, end});
    end -= steps * step_tokens;
  }
  std::ranges::reverse(stages_);
}

int64_t BatchSizes::after(int64_t tokens) const {
  return std::ranges::upper_bound(stages_, tokens, {}, &Stage::end)->size;
}

int64_t BatchSizes::steps_within(const Stage& stage, int64_t tokens, int64_t goal) const {
  const int64_t left = std::min(stage.end, goal) - tokens;
  return left > 0 ? (left - 1) / (stage.size * seq_len_) + 1 : 0;
}

int64_t BatchSizes::tokens_after(int64_t tokens, int64_t steps) const {
  for (const Stage& stage : stages_) {
    const int64_t taken = std::min(steps, steps_within(stage, tokens, INT64_MAX));
    tokens += taken * stage.size * seq_len_;
    steps -= taken;
  }
  return tokens;
}

int64_t BatchSizes::steps_until(int64_t tokens, int64_t goal) const {
  int64_t steps = 0;
  for (const Stage& stage : stages_) {
    const int64_t taken = steps_within(stage, tokens, goal);
    steps += taken;
    if (stage.end != INT64_MAX) tokens += taken * stage.size * seq_len_;
  }
  return steps;
}

}  // namespace lathe
