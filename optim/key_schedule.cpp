#include "optim/key_schedule.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace lathe {

double KeySchedule::at(int64_t step) const {
  return step >= steps ? to : std::lerp(from, to, static_cast<double>(step - 1) / static_cast<double>(steps - 1));
}

double KeySchedule::product(int64_t first, int64_t last) const {
  double result = 1;
  for (; first <= last && first < steps && from != to; ++first) {
    result *= at(first);
    if (result < 1e-17) return 0;  // 1 - result is 1 from here on
  }
  return result * std::pow(to, static_cast<double>(last - first + 1));
}

bool has_schedule(const Section& keys, const std::string& key) {
  return keys.has(key) && keys.given(key)->kind == ConfigNode::Kind::mapping;
}

KeySchedule read_key_schedule(Section& keys, const std::string& key, Range range, int64_t run_steps) {
  Section& line = keys.child(key);
  KeySchedule schedule{};
  std::optional<double> fraction;
  line.read("from", schedule.from, range);
  line.read("to", schedule.to, range);
  line.read("steps", schedule.steps, {2, kInfinity, true, false});
  line.read("fraction", fraction, {0, 1, false, true});
  line.finish("for a schedule");

  if (line.has("steps") && fraction) line.reject("fraction", "and steps are both given; set one of them to null");
  if (!line.has("from") || !line.has("to") || (!line.has("steps") && !fraction)) {
    keys.reject(key, "needs from, to, and steps or fraction, as in {from: 0.85, to: 0.95, steps: 300}");
  }
  if (std::isinf(schedule.from) || std::isinf(schedule.to)) keys.reject(key, "has an infinite end; use finite ones");
  if (fraction && run_steps == 0) line.reject("fraction", "needs the run's length, which is unknown here; use steps");
  if (fraction) schedule.steps = std::max<int64_t>(2, std::llround(*fraction * static_cast<double>(run_steps)));

  // The run records steps, so that a resume with another length shows as a change of this schedule.
  ConfigNode resolved = line.resolved();
  resolved.erase("fraction");
  resolved.set("steps", ConfigNode::scalar(std::to_string(schedule.steps)));
  keys.resolve(key, resolved);
  return schedule;
}

}  // namespace lathe
