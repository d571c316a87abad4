// Who owns what. A pure function of the registry, the rules and the world size, so it needs no hardware.
//
// A parameter is cut only where its rule's granularity allows. Pieces that cannot be cut go to the ranks first,
// balanced by update FLOPs and then by bytes; what can be cut finely then evens out the bytes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dist/config.h"
#include "optim/config.h"
#include "runtime/weights.h"

namespace lathe {

// Elements [first, first + count) of a parameter: whole units, or a part of one unit.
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

// The world is `replicas` groups of `shard_size` consecutive ranks. Each group holds one copy of what is sharded.
// Stage 0 is groups of one.
struct ShardPlan {
  int stage = 0;
  bool reproducible = false;
  int shard_size = 1;
  int replicas = 1;
  std::vector<Assignment> assignments;  // by parameter, then by element
  std::vector<OwnerLoad> loads;         // by owner

  // The largest piece that cannot be cut: no rank count takes a rank's share below it.
  int largest_piece_param = 0;
  int64_t largest_piece_elements = 0;

  int world_size() const { return shard_size * replicas; }
  // One process with nothing to shard or to order keeps its weights as Weights::allocate does.
  bool is_local() const { return world_size() == 1 && !reproducible; }
  // Otherwise: whether each micro-batch's gradients are sent to their owners at once, rather than summed where they
  // are made and sent once a step.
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

// What each rank of the world allocates, computes and receives. Traffic leaves out the few bytes of shared sums.
std::vector<RankCost> rank_costs(const Registry& registry, const ShardPlan& plan, const CostOptions& options);

}  // namespace lathe
