// Grafting (Agarwal et al.), as in facebookresearch/optimizers: the step has the direction of one rule and the length
// of another. That one sees the same gradient, keeps its own state, and gives a direction A.
//
//   u = u ||A|| / (||u|| + 1e-16)         per unit
#pragma once

#include <cmath>

#include "optim/state/rule_state.h"

namespace lathe {

LATHE_HOST_DEVICE inline double graft_scale(double graft_norm, double norm) { return graft_norm / (norm + 1e-16); }

// The graft's state for the segments of `main`, in the same order. Its learning rate and decay are zero, so that
// Rule::update_as_graft leaves the weights as they are.
inline RuleState make_graft_state(const Rule& graft, const RuleState& main) {
  StateSetup setup{main.device, main.compute, main.state_types, main.shards, main.peers, {}, kGraftPrefix};
  for (TrainedShard& shard : setup.shards) shard.update = {};
  return {graft, setup};
}

}  // namespace lathe
