// Where blocks and parameter shards lie in a rank's memory. Offsets and sizes are in elements. ShardedStore allocates
// by this layout, and rank_costs counts by it.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "dist/plan.h"

namespace lathe {

// A range of one shard's gradient, and the rank that sums it. With one replica that is the whole shard and its owner.
// Several replicas each sum a range, and then pass it to the others.
struct ReduceRange {
  int assignment;
  int64_t begin;  // within the shard
  int64_t count;
  int root;
};

struct BlockLayout {
  // A block that a rank does not keep passes through a *staging buffer*. Neighbouring blocks alternate between two, so
  // the model computes with one while the other is being sent. The resident block has a third.
  static constexpr int kStagingBuffers = 3;

  struct Block {
    int64_t start = 0;  // when all blocks lie end to end
    int64_t size = 0;
    int position = -1;  // in `sequence`
    int staging = kStagingBuffers - 1;
    std::vector<int> assignments;
    std::vector<ReduceRange> ranges;
  };

  // Where a shard starts.
  struct Place {
    int block;
    int64_t in_block;
    int64_t in_owned;  // when its owner's shards lie end to end
  };

  BlockLayout(const Registry& registry, const ShardPlan& plan);

  std::vector<Block> blocks;
  std::vector<int> sequence;  // the blocks that hold weights, in forward order, without the resident one
  int64_t total_size = 0;
  std::array<int64_t, kStagingBuffers> staging_sizes{};

  std::vector<int64_t> buffer_offsets;  // within the buffer's block
  std::vector<Place> places;            // by assignment
  std::vector<int64_t> owned_sizes;     // by owner

  // By rank and staging buffer: the most elements that the rank sums of one block.
  std::vector<std::array<int64_t, kStagingBuffers>> summed_sizes;
};

}  // namespace lathe
