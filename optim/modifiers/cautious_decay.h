// Cautious weight decay (Chen et al.), as in microsoft/dion: a weight does not decay while the step moves it away
// from zero. Nothing is rescaled.
//
//   wd = 0 where u p < 0                  with p from before the step
#pragma once

#include <cmath>

#include "optim/scalar.h"

namespace lathe {

class CautiousDecay {
 public:
  LATHE_HOST_DEVICE explicit CautiousDecay(bool is_on = false) : limit_(is_on ? 0 : -INFINITY) {}

  LATHE_HOST_DEVICE float operator()(float weight_decay, float u, float p) const {
    return agreement(u, p) < limit_ ? 0 : weight_decay;
  }

 private:
  float limit_;  // a bool would keep the loop from vectorising
};

}  // namespace lathe
