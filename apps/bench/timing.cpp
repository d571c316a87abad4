#include "apps/bench/timing.h"

#include <algorithm>

#include "apps/train/log/progress.h"

namespace lathe {

double seconds_of(Device& device, const std::function<void()>& work) {
  device.synchronize();
  const Stopwatch clock;
  work();
  device.synchronize();
  return clock.seconds();
}

Timings time_in_turn(const std::vector<std::function<double()>>& variants, double seconds) {
  constexpr int64_t kEnoughRounds = 200;
  std::vector<std::vector<double>> samples(variants.size());
  Timings timings;
  const Stopwatch clock;
  while (timings.rounds == 0 || (timings.rounds < kEnoughRounds && clock.seconds() < seconds)) {
    for (size_t i = 0; i < variants.size(); ++i) samples[i].push_back(variants[i]());
    ++timings.rounds;
  }
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    timings.medians.push_back((times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2);
  }
  return timings;
}

}  // namespace lathe
