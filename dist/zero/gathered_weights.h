// The weights that the model computes with, and how they get from their owners to everyone.
//
// Up to stage 2 every rank keeps them all, its own shards among them, and they are gathered once after each update.
// At stage 3 a rank keeps only its shards, and each block is gathered while the one before it runs.
#pragma once

#include <array>
#include <memory>

#include "dist/zero/rank_context.h"

namespace lathe {

class GatheredWeights {
 public:
  GatheredWeights(const RankContext& rank, DType type);

  // Where this rank's optimizer writes an assignment.
  Tensor owned(int assignment) const;
  Tensor value(int buffer) const;

  void acquire(int block, Pass pass);
  void release(int block);
  // After the owners have changed their shards.
  void refresh(bool frozen_too);

 private:
  struct Slot {
    Tensor memory;
    int block = -1;
    std::unique_ptr<Transfer> arriving;

    void wait();
  };

  bool comes_and_goes(int block) const { return rank_.plan.stage == 3 && rank_.layout.blocks[block].position >= 0; }
  Tensor memory_of(int block) const;
  std::unique_ptr<Transfer> start_gather(int block, bool frozen_too);
  Slot& fetch(int block);

  const RankContext& rank_;
  Tensor kept_;  // all blocks; or at stage 3, this rank's shards
  std::array<Slot, BlockLayout::kSlots> slots_;
  int acquired_ = -1;
};

}  // namespace lathe
