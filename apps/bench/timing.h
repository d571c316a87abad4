// Timing on any device.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/device.h"

namespace lathe {

// The seconds that `work` takes, from an idle device until it is idle again.
double seconds_of(Device& device, const std::function<void()>& work);

double median_of(std::vector<double> samples);

struct Timings {
  std::vector<double> medians;
  int64_t rounds = 0;
};

// Calls the variants in turn, so that a drifting machine treats them alike, until `seconds` have passed. Each is called
// at least once, and returns the seconds that it measured.
Timings time_in_turn(const std::vector<std::function<double()>>& variants, double seconds);

}  // namespace lathe
