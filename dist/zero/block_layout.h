// The compute layout of a sharded model, and the copy list that joins it to the owner layout. Offsets and sizes are
// in elements. The stores allocate by this, and rank_costs counts by it.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "dist/zero/plan.h"

namespace lathe {

// A part of an assignment's gradient, and the rank that sums it. With several replicas each sums a part, and then
// passes it to the others.
struct ReduceRange {
  int assignment;
  int64_t begin;  // within the assignment
  int64_t count;
  int root;
};

struct BlockLayout {
  // What comes and goes is held in two reused slots, which neighbouring blocks take in turn: one is in use while the
  // other is on the wire. The resident block has a third.
  static constexpr int kSlots = 3;
  static constexpr int kResidentSlot = 2;

  struct Block {
    int64_t start = 0;  // when all blocks lie end to end
    int64_t size = 0;
    int position = -1;  // in `sequence`
    int slot = kResidentSlot;
    std::vector<int> assignments;
    std::vector<ReduceRange> ranges;
  };

  BlockLayout(const Registry& registry, const ShardPlan& plan);

  std::vector<Block> blocks;
  std::vector<int> sequence;  // the blocks that hold weights, in forward order, without the resident one
  int64_t total_size = 0;
  std::array<int64_t, kSlots> slot_sizes{};

  std::vector<int64_t> buffer_offsets;      // within the buffer's block
  std::vector<int64_t> assignment_offsets;  // within the assignment's block
  std::vector<int64_t> owned_offsets;       // when the owner's assignments lie end to end
  std::vector<int64_t> owned_sizes;         // by owner

  // By rank and slot: the most that the rank sums of one block. It receives that much from each other rank.
  std::vector<std::array<int64_t, kSlots>> summed_sizes;
};

}  // namespace lathe
