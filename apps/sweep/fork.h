// Under a wsd schedule, runs of different lengths take the same steps until the shorter one begins its decay.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "apps/sweep/arm.h"

namespace lathe {

// The last step that a budget has in common with all larger ones.
struct Fork {
  int64_t step = 0;
  int64_t tokens = 0;
};

struct Forks {
  std::vector<Fork> by_budget;  // empty if the budgets share nothing
  std::string obstacle;         // why not, and the remedy, if several budgets have a wsd schedule
};

Forks find_forks(const Arm& arm, const Point& point);

}  // namespace lathe
