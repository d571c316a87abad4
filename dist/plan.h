// Which rank owns which parameter shard. The *owner* keeps the shard's optimizer state and updates it. The plan is a
// pure function of the registry, the rules and the world size, so it needs no hardware.
//
// A parameter is cut only where its rule's granularity allows. Matrices that must stay whole are assigned first, to
// balance the update's FLOPs. The other parameters are then cut so as to balance the bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "dist/config.h"
#include "optim/config.h"
#include "runtime/weights.h"

namespace lathe {

// A shard and its owner. The shard is elements [first, first + count) of a parameter: whole units, or a part of one.
struct Assignment {
  int param = 0;
  int64_t first = 0;
  int64_t count = 0;
  int owner = 0;  // within the shard group
  bool frozen = false;
};

// What one member of a shard group has to update.
struct OwnerLoad {
  int64_t elements = 0;
  int64_t state_bytes = 0;
  double flops = 0;  // of one update, averaged over a rule's periodic work
};

// The world consists of `replicas` *shard groups* of `shard_size` consecutive ranks. Each group holds one copy of every
// shard. At stage 0 each rank is a group of its own.
struct ShardPlan {
  int stage = 0;
  bool reproducible = false;
  int shard_size = 1;
  int replicas = 1;
  std::vector<Assignment> assignments;  // by parameter, then by element
  std::vector<OwnerLoad> loads;         // by owner

  // The largest range that cannot be cut. Its owner holds at least this much, however many ranks there are.
  int largest_piece_param = 0;
  int64_t largest_piece_elements = 0;

  int world_size() const { return shard_size * replicas; }
  // Whether Weights::allocate is enough: one process, which need not add gradients in a fixed order.
  bool is_local() const { return world_size() == 1 && !reproducible; }
  // Whether each micro-batch's gradients go to their owners at once. Otherwise a rank sends their sum once a step.
  bool reduces_each_round() const { return stage >= 2 || reproducible; }
};

// Throws InputError if dist.shard_size does not fit the world size.
ShardPlan plan_shards(const Registry& registry, const OptimizerConfig& optimizer, const DistConfig& dist,
                      int world_size);

struct RankCost {
  int64_t param_bytes = 0;  // weights, master copies, and at stage 3 the gathered blocks
  int64_t grad_bytes = 0;   // gradients, and the buffers that they are reduced through
  int64_t state_bytes = 0;
  double optimizer_flops = 0;
  int64_t received_bytes = 0;  // in one step
};

struct CostOptions {
  Precision precision{};
  int64_t micro_batches = 1;  // in a step, over all ranks
  bool has_reduce = false;    // Communicator::has_reduce(), as with NCCL
};

// What each rank of the world allocates, computes and receives. Traffic counts only weights and gradients.
std::vector<RankCost> rank_costs(const Registry& registry, const ShardPlan& plan, const CostOptions& options);

}  // namespace lathe
