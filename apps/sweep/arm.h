// An arm of a sweep is a named set of overrides, with its own search space and token budgets.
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
  ConfigNode tree;  // the base, then the arm's overrides, then the command line
  SearchSpace space;
  std::vector<int64_t> budgets;  // tokens, ascending

  std::vector<Setting> values_at(const Point& point) const;
  // A trial's configuration, without its `out` and `seed`.
  ConfigNode tree_at(const Point& point, int64_t tokens) const;
  // Throws InputError if that is not a valid configuration.
  RunConfig config_at(const Point& point, int64_t tokens) const;
  bool accepts(const Point& point, int64_t tokens) const;
};

// The settings of a sweep file that apply to all its arms.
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

// Reads one whole number or a list of distinct ones. Empty if the key is not given.
std::vector<int64_t> read_whole_numbers(Section& keys, const std::string& key, Range range);

}  // namespace lathe
