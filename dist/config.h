#pragma once

#include <cstdint>
#include <optional>

#include "runtime/config/section.h"

namespace lathe {

// How ranks share a run. A single process gives the same run at every stage.
struct DistConfig {
  int64_t zero_stage = 1;
  std::optional<int64_t> shard_size;  // ranks in a shard group; by default all
  bool reproducible = false;
  double timeout_s = 600;
};

// Reads and checks a `dist` section.
DistConfig read_dist_config(Section& keys);

}  // namespace lathe
