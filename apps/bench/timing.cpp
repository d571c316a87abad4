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

double median_of(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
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
  for (const std::vector<double>& times : samples) timings.medians.push_back(median_of(times));
  return timings;
}

}  // namespace lathe
