// Finds where a run's training loss jumped.
#pragma once

#include <vector>

namespace lathe {

struct StepLoss {
  double step = 0;
  double loss = 0;  // infinity for any that is not finite
};

struct Spike {
  double first_step = 0;
  StepLoss peak;
  double usual = 0;  // the median loss before it, or the peak's if it has no steps before it
};

// A step is high if its loss is not finite, or exceeds the median of the 64 before it by 7 standard deviations and by
// 5%. High steps that are at most 16 apart make one spike.
std::vector<Spike> find_spikes(const std::vector<StepLoss>& losses);

}  // namespace lathe
