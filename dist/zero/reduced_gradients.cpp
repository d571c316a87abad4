#include "dist/zero/reduced_gradients.h"

#include <algorithm>
#include <utility>

#include "runtime/base/require.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"

namespace lathe {

ReducedGradients::ReducedGradients(const RankContext& rank)
    : rank_(rank),
      memory_(rank, DType::f32, rank.plan.reduces_each_round()),
      send_order_(rank.layout.sequence.rbegin(), rank.layout.sequence.rend()) {
  send_order_.push_back(Registry::kResidentBlock);
  for (size_t i = 0; i < inboxes_.size() && sums_in_rank_order(); ++i) {
    inboxes_[i] =
        Tensor::empty(rank.device, {(rank.world.size() - 1) * rank.layout.summed_sizes[rank.world.rank()][i]});
  }
}

// A block is sent once all its gradients are ready and the blocks ahead of it have gone.
void ReducedGradients::gradient_ready(int buffer) {
  if (!sends_) return;
  ready_[buffer] = true;
  const auto is_ready = [&](int block) {
    return std::ranges::all_of(rank_.registry.blocks()[block].buffers, [&](int index) { return ready_[index]; });
  };
  send_until(std::find_if_not(send_order_.begin() + next_turn_, send_order_.end(), is_ready) - send_order_.begin());
}

void ReducedGradients::send_until(int64_t turn) {
  while (sends_ && next_turn_ < turn) send(send_order_[next_turn_++]);
}

// This is where a parameter's gradient is reduced.
void ReducedGradients::send(int block) {
  const BlockLayout::Block& layout = rank_.layout.blocks[block];
  if (layout.ranges.empty()) return;  // all its parameters are frozen
  wait_for(layout.staging);

  const int me = rank_.world.rank();
  for (const int buffer : rank_.registry.blocks()[block].buffers) {
    const bool sends_zeros = me < round_.senders ? !written_[buffer] : !sums_in_rank_order();
    if (sends_zeros) fill(memory_.buffer(buffer), 0);
  }
  BlockGradients gradients = round_;
  for (const ReduceRange& range : layout.ranges) {
    gradients.ranges.push_back({range.root, mine(range), range.root == me ? sum(range) : Tensor()});
  }
  pending_[layout.staging] = sums_in_rank_order()
                                 ? reduce_in_rank_order(rank_.world, gradients, inboxes_[layout.staging])
                                 : reduce(rank_.world, std::move(gradients));
}

void ReducedGradients::wait_for(int staging) {
  if (const PendingSum finish = std::exchange(pending_[staging], nullptr)) finish();
}

GradientTarget ReducedGradients::gradient(int buffer) {
  const int block = rank_.registry.buffers()[buffer].block;
  LATHE_REQUIRE(in_round_, "with sharded weights, run backward passes through DataParallel::backward");
  LATHE_REQUIRE(turn_of(block) >= next_turn_,
                "block {} gets a gradient after it was sent; run blocks in the order they were declared, and declare "
                "shared weights in the resident block",
                rank_.registry.blocks()[block].name);
  if (memory_.is_sharded()) {
    // Free the staging buffer. Its last block is still unsent if some of that block's weights went unused.
    if (block != Registry::kResidentBlock) send_until(turn_of(block) - 1);
    wait_for(rank_.layout.blocks[block].staging);
  }
  const bool accumulate = written_[buffer];
  written_[buffer] = true;
  return {memory_.buffer(buffer), accumulate};
}

// The later blocks are finished, even if this rank left some of their weights unused. Sending them now makes all ranks
// interleave these transfers with stage 3's gathers in the same order.
void ReducedGradients::backward_reaches(int block) {
  if (in_round_ && rank_.layout.blocks[block].position >= 0) send_until(turn_of(block));
}

void ReducedGradients::begin_round(int64_t round, int64_t micro_batches) {
  const int64_t ranks = rank_.world.size();
  const int64_t left = micro_batches - round * ranks;
  ready_.assign(rank_.registry.buffers().size(), false);
  if (memory_.is_sharded()) {
    sends_ = true;
    round_.senders = static_cast<int>(std::min(ranks, left));
    round_.adds = round > 0 || has_sums_;
    written_.assign(ready_.size(), false);
  } else {
    sends_ = left <= ranks;
    // A rank without a micro-batch still contributes the sums that it holds.
    round_.senders = static_cast<int>(has_sums_ ? ranks : std::min(ranks, micro_batches));
    round_.in_place = true;
    if (round == 0) written_.assign(ready_.size(), has_sums_);
    if (round == 0 && has_sums_) keep_only_own_sums();
  }
  next_turn_ = 0;
  in_round_ = true;
}

// What this rank has already sent must not be counted again.
void ReducedGradients::keep_only_own_sums() {
  for (const BlockLayout::Block& block : rank_.layout.blocks) {
    for (const ReduceRange& range : block.ranges) {
      if (range.root != rank_.world.rank()) fill(mine(range), 0);
    }
  }
}

void ReducedGradients::end_round() {
  send_until(std::ssize(send_order_));
  in_round_ = false;
}

// Each replica has summed a range of a shard. Afterwards all of them have the whole sum.
void ReducedGradients::finish_rounds() {
  for (int staging = 0; staging < BlockLayout::kStagingBuffers; ++staging) wait_for(staging);
  has_sums_ = true;
  if (rank_.plan.replicas == 1) return;
  std::vector<Message> sums;
  for (const BlockLayout::Block& block : rank_.layout.blocks) {
    for (const ReduceRange& range : block.ranges) {
      if (range.root % rank_.plan.shard_size == rank_.owner()) sums.push_back({range.root, sum(range)});
    }
  }
  rank_.world.broadcast(sums, rank_.replicas())->wait();
}

void ReducedGradients::hand_over() {
  const Tensor& sums = memory_.kept();
  if (!std::exchange(has_sums_, false) && sums.numel() > 0) rank_.device.zero(sums.raw(), sums.bytes());
}

Tensor ReducedGradients::mine(const ReduceRange& range) const {
  return flat_slice(memory_.in_block(range.assignment), range.begin, range.count);
}

Tensor ReducedGradients::sum(const ReduceRange& range) const {
  return flat_slice(memory_.owned(range.assignment), range.begin, range.count);
}

// The block's index in send_order_. The resident block has the position -1.
int ReducedGradients::turn_of(int block) const {
  return static_cast<int>(rank_.layout.sequence.size()) - 1 - rank_.layout.blocks[block].position;
}

}  // namespace lathe
