#pragma once

#include "dist/comm/communicator.h"
#include "dist/plan.h"
#include "dist/zero/block_layout.h"

namespace lathe {

// One rank's place in a plan.
struct RankContext {
  const Registry& registry;
  ShardPlan plan;
  BlockLayout layout;
  Communicator& world;
  Device& device;

  // This rank's index in its shard group.
  int owner() const { return world.rank() % plan.shard_size; }
  RankRange shard_group() const { return {world.rank() - owner(), 1, plan.shard_size}; }
  // The ranks that own the same shards as this one.
  RankRange replicas() const { return {owner(), plan.shard_size, plan.replicas}; }
};

}  // namespace lathe
