// One contender of a sweep: a labelled set of overrides, with its own search space and token budgets.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "apps/sweep/record.h"
#include "apps/sweep/search.h"
#include "apps/train/config.h"

namespace lathe {

struct Arm {
  std::string name;
  ConfigNode tree;  // the base, under the arm's overrides, under the command line
  SearchSpace space;
  std::vector<int64_t> budgets;  // tokens, ascending

  std::vector<Setting> values_at(const Point& point) const;
  // A trial's configuration, less its `out` and `seed`.
  ConfigNode tree_at(const Point& point, int64_t tokens) const;
  // Throws InputError if that is not a valid configuration.
  RunConfig config_at(const Point& point, int64_t tokens) const;
  bool accepts(const Point& point, int64_t tokens) const;
};

// What the rest of a sweep file says about all its arms.
struct SharedByArms {
  ConfigNode base;
  ConfigNode command_line;
  ConfigNode search = ConfigNode::mapping();
  std::vector<int64_t> budgets;  // if none, the length of the base's run
  std::string budgets_origin;
  SearchMethod method = SearchMethod::coordinate;
  double threshold = 3e-3;
  int64_t extensions = 4;
  bool carries_keys = true;  // as in SweepRecord
};

inline constexpr Range kExtensions = between(0, 100);

// Reads an entry of sweep.arms, and checks the configuration at each listed value.
Arm read_arm(const ConfigNode& entry, const SharedByArms& shared);

// The trials that its listed values and the repeats under other seeds make. Checks none of them, and so is quick.
int64_t count_listed_trials(const ConfigNode& entry, const SharedByArms& shared, int64_t seeds);

// A list of distinct whole numbers, or one that stands for a list of one. Empty if the key is not given.
std::vector<int64_t> read_whole_numbers(Section& keys, const std::string& key, Range range);

}  // namespace lathe
