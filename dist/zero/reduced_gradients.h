// The gradients that the model writes, and how they get to their owners.
//
// In a *round* every rank runs one micro-batch. Each block is a bucket: as soon as the backward pass has finished it,
// its gradients start towards the ranks that sum them, while the next block is computed.
//
// Up to stage 1 a rank keeps all gradients, adds its micro-batches up in them, and sends them in the last round.
// From stage 2 on, and in reproducible mode, it keeps only its shards' sums: a block's gradients are written into a
// slot, and sent in every round. The owner adds them in rank order, which is the order of the micro-batches.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "dist/zero/rank_context.h"

namespace lathe {

class ReducedGradients {
 public:
  explicit ReducedGradients(const RankContext& rank);

  // Where this rank's optimizer reads an assignment's gradient.
  Tensor owned(int assignment) const;

  // A pass is, for each round, begin_round(), the model's calls and end_round(); and then finish_step(). Passes add up
  // until hand_over().
  void begin_round(int64_t round, int64_t micro_batches);
  void backward_reaches(int block);
  GradientTarget gradient(int buffer);
  void gradient_ready(int buffer);
  void end_round();
  void finish_step();
  // The sums go to the optimizer, and the next pass starts afresh. They are zero if there was no pass.
  void hand_over();

 private:
  struct Round {
    bool sends = false;
    int senders = 0;    // ranks below this have a gradient
    bool adds = false;  // to the sums of earlier rounds
  };

  struct Slot {
    Tensor memory;  // the block's gradients, unless all are kept
    Tensor inbox;   // the other ranks' parts of what this rank sums
    std::unique_ptr<Transfer> transfer;
    int block = -1;  // whose transfer that is
    Round round;
  };

  bool uses_library_reduce() const { return rank_.world.has_reduce() && !rank_.plan.reproducible; }
  Slot& slot_of(int block) { return slots_[rank_.layout.blocks[block].slot]; }
  Tensor memory_of(int block) const;
  Tensor local_part(const ReduceRange& range) const;
  Tensor sum_of(const ReduceRange& range) const;

  void keep_only_own_sums();
  bool is_ready(int block) const;
  void send_buckets_before(int64_t bucket);
  void send_next_bucket();
  std::unique_ptr<Transfer> start_exchange(int block, const Tensor& inbox);
  void finish_bucket(Slot& slot);

  const RankContext& rank_;
  Tensor kept_;  // all blocks; or this rank's shards
  std::array<Slot, BlockLayout::kSlots> slots_;

  // Buckets start in one fixed order on every rank, whatever its backward pass does: last block first, resident last.
  std::vector<int> buckets_;
  std::vector<int> bucket_of_block_;
  int next_bucket_ = 0;

  bool has_sums_ = false;  // of an earlier pass
  bool in_round_ = false;
  Round round_;
  std::vector<bool> written_;  // by buffer
  std::vector<bool> ready_;
};

}  // namespace lathe
