#include "dist/zero/gathered_weights.h"

#include <vector>

#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"

namespace lathe {

GatheredWeights::GatheredWeights(const RankContext& rank, DType type) : rank_(rank) {
  const bool sharded = rank.plan.stage == 3;
  kept_ = Tensor::zeros(rank.device, {sharded ? rank.layout.owned_sizes[rank.owner()] : rank.layout.total_size}, type);
  for (int slot = 0; sharded && slot < BlockLayout::kSlots; ++slot) {
    slots_[slot].memory = Tensor::zeros(rank.device, {rank.layout.slot_sizes[slot]}, type);
  }
}

Tensor GatheredWeights::memory_of(int block) const {
  return rank_.plan.stage == 3 ? slots_[rank_.layout.blocks[block].slot].memory : rank_.block_in(kept_, block);
}

Tensor GatheredWeights::owned(int assignment) const {
  if (rank_.plan.stage == 3) return rank_.owned_in(kept_, assignment);
  return rank_.assignment_in(memory_of(rank_.block_of(rank_.plan.assignments[assignment])), assignment);
}

Tensor GatheredWeights::value(int buffer) const {
  const int block = rank_.block_of(buffer);
  LATHE_REQUIRE(!comes_and_goes(block) || block == acquired_,
                "a weight of block {} is used outside run_block; one that blocks share belongs in the resident block",
                rank_.registry.blocks()[block].name);
  return rank_.buffer_in(memory_of(block), buffer);
}

std::unique_ptr<Transfer> GatheredWeights::start_gather(int block, bool frozen_too) {
  const Tensor memory = memory_of(block);
  const RankGroup group = rank_.shard_group();
  std::vector<Message> parts;
  for (const int index : rank_.layout.blocks[block].assignments) {
    const Assignment& assignment = rank_.plan.assignments[index];
    if (assignment.frozen && !frozen_too) continue;
    parts.push_back({group.member(assignment.owner), rank_.assignment_in(memory, index)});
    if (rank_.plan.stage == 3 && assignment.owner == rank_.owner()) copy_into(parts.back().data, owned(index));
  }
  return group.size > 1 ? rank_.world.broadcast(parts, group) : nullptr;
}

void GatheredWeights::Slot::wait() {
  if (arriving) arriving->wait();
  arriving.reset();
}

GatheredWeights::Slot& GatheredWeights::fetch(int block) {
  Slot& slot = slots_[rank_.layout.blocks[block].slot];
  if (slot.block == block) return slot;
  slot.wait();
  slot.block = block;
  // Padding rows belong to nobody, and the slot still has another block's weights there.
  for (const int buffer : rank_.registry.blocks()[block].buffers) {
    const ParamInfo& last = rank_.registry.params()[rank_.registry.buffers()[buffer].params.back()];
    const Tensor flat = rank_.buffer_in(slot.memory, buffer).reshaped({-1});
    fill(flat.sliced(0, last.offset + last.numel(), flat.numel()), 0);
  }
  slot.arriving = start_gather(block, true);
  return slot;
}

void GatheredWeights::acquire(int block, Pass pass) {
  if (!comes_and_goes(block)) return;
  LATHE_REQUIRE(acquired_ < 0, "at ZeRO stage 3, block {} cannot run inside another",
                rank_.registry.blocks()[block].name);
  Slot& slot = fetch(block);
  const int next = rank_.layout.blocks[block].position + (pass == Pass::forward ? 1 : -1);
  if (next >= 0 && next < std::ssize(rank_.layout.sequence)) fetch(rank_.layout.sequence[next]);
  slot.wait();
  acquired_ = block;
}

void GatheredWeights::release(int block) {
  if (block == acquired_) acquired_ = -1;
}

void GatheredWeights::refresh(bool frozen_too) {
  for (Slot& slot : slots_) {
    slot.wait();
    slot.block = -1;
  }
  std::vector<std::unique_ptr<Transfer>> transfers;
  for (int block = 0; block < std::ssize(rank_.layout.blocks); ++block) {
    if (!comes_and_goes(block) && rank_.layout.blocks[block].size > 0)
      transfers.push_back(start_gather(block, frozen_too));
  }
  for (const auto& transfer : transfers) {
    if (transfer) transfer->wait();
  }
}

}  // namespace lathe
