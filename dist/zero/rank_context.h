#pragma once

#include "dist/comm/communicator.h"
#include "dist/zero/block_layout.h"
#include "dist/zero/plan.h"

namespace lathe {

// One rank's view of a plan: what the two halves of a ShardedStore share.
struct RankContext {
  const Registry& registry;
  const ShardPlan& plan;
  BlockLayout layout;
  Communicator& world;
  Device& device;

  int owner() const { return world.rank() % plan.shard_size; }
  // The ranks that together hold one copy of the shards, and those that hold the same shards as this one.
  RankGroup shard_group() const { return {world.rank() - owner(), 1, plan.shard_size}; }
  RankGroup replica_group() const { return {owner(), plan.shard_size, plan.replicas}; }

  int block_of(int buffer) const { return registry.buffers()[buffer].block; }
  int block_of(const Assignment& assignment) const { return block_of(registry.params()[assignment.param].buffer); }

  // Views of flat memory: a block's within all blocks, a buffer's or an assignment's within its block's, and an
  // assignment's within all that its owner holds.
  Tensor block_in(const Tensor& all, int block) const {
    return part(all, layout.blocks[block].start, layout.blocks[block].size);
  }
  Tensor buffer_in(const Tensor& block, int buffer) const {
    const Shape& shape = registry.buffers()[buffer].shape;
    return part(block, layout.buffer_offsets[buffer], shape.numel()).reshaped(shape);
  }
  Tensor assignment_in(const Tensor& block, int index) const {
    return part(block, layout.assignment_offsets[index], plan.assignments[index].count);
  }
  Tensor owned_in(const Tensor& owned, int index) const {
    return part(owned, layout.owned_offsets[index], plan.assignments[index].count);
  }

  static Tensor part(const Tensor& flat, int64_t begin, int64_t count) { return flat.sliced(0, begin, begin + count); }
};

}  // namespace lathe
