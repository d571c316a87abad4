// An arm of a sweep is a named set of overrides, with its own search space and token budgets. In a sweep with sizes,
// there is one Arm for each arm at each size.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "apps/sweep/budgets.h"
#include "apps/sweep/record.h"
#include "apps/sweep/search.h"
#include "apps/train/config.h"

namespace lathe {

struct Arm {
  std::string name;
  std::string size;              // empty in a sweep without sizes
  ConfigNode tree;               // the base, then the size's overrides, the arm's, and the command line
  SearchSpace space;             // the same at every size
  std::vector<int64_t> budgets;  // tokens, ascending
  bool carries_keys = true;      // as in SweepRecord

  std::vector<Setting> values_at(const Point& point) const;
  // A trial's configuration, without its `out` and `seed`.
  ConfigNode tree_at(const Point& point, int64_t tokens) const;
  // Throws InputError if that is not a valid configuration.
  RunConfig config_at(const Point& point, int64_t tokens) const { return resolve(tree_at(point, tokens)); }
  bool accepts(const Point& point, int64_t tokens) const;
  // Checks a trial's tree, and fills in the defaults. A sweep reads every configuration through this.
  RunConfig resolve(ConfigNode trial) const;
};

// "muon", or "muon (small)" at that size.
std::string arm_and_size(const std::string& arm, const std::string& size);

// An entry of sweep.sizes. A sweep without any has one that is empty.
struct SizeEntry {
  std::string name;
  ConfigNode layer = ConfigNode::mapping();
  Budgets budgets;  // its own, or the sweep's; if none, the length of the base's run
};

// The settings of a sweep file that apply to all its arms.
struct SharedByArms {
  ConfigNode base;
  ConfigNode command_line;
  ConfigNode search = ConfigNode::mapping();
  std::vector<SizeEntry> sizes;
  SearchMethod method = SearchMethod::coordinate;
  double threshold = 3e-3;
  int64_t extensions = 4;
  bool carries_keys = true;  // as in SweepRecord
};

inline constexpr Range kExtensions = between(0, 100);

// Reads an entry of sweep.arms at each size, and checks the configuration at each listed value.
std::vector<Arm> read_arm(const ConfigNode& entry, const SharedByArms& shared);

}  // namespace lathe
