// The cautious mask (Liang et al.), as in kyleliang919/C-Optim: an element moves only where the direction agrees with
// its gradient, and the rest of the unit makes up the distance.
//
//   mask = u g > 0
//   u = u mask / max(mean(mask), 0.1 mean(g != 0), 1e-3)
//
// The middle floor is ours, and `guards: false` removes it. Without it, a nearly rank-1 gradient that flips sign moves
// the few unmasked elements by hundreds of lr.
#pragma once

#include <cmath>

#include "optim/scalar.h"

namespace lathe {

class CautiousMask {
 public:
  LATHE_HOST_DEVICE explicit CautiousMask(bool is_on = false) : limit_(is_on ? 0 : -INFINITY) {}

  LATHE_HOST_DEVICE float operator()(float u, float g) const { return agreement(u, g) <= limit_ ? 0 : u; }

  // From the shares of a unit's elements that are unmasked, and that have a gradient.
  LATHE_HOST_DEVICE static float scale(float unmasked, float nonzero, bool guards) {
    return 1 / larger(larger(unmasked, guards ? 0.1f * nonzero : 0), 1e-3f);
  }

 private:
  float limit_;  // a bool would keep the loop from vectorising
};

}  // namespace lathe
