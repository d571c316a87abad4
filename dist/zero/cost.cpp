// The numbers of `lathe plan`: what GatheredWeights and ReducedGradients allocate and receive, counted instead.
#include <algorithm>
#include <numeric>

#include "dist/zero/block_layout.h"
#include "runtime/base/integer.h"

namespace lathe {
namespace {

int64_t total(const std::array<int64_t, BlockLayout::kStagingBuffers>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
}

void count_memory(RankCost& cost, int rank, const ShardPlan& plan, const BlockLayout& layout,
                  const CostOptions& options) {
  const int64_t owned = layout.owned_sizes[rank % plan.shard_size];
  const int64_t working = plan.stage == 3 ? owned + total(layout.staging_sizes) : layout.total_size;
  const bool has_masters = options.precision.compute == DType::bf16 && options.precision.master_weights;
  cost.param_bytes = working * size_of(options.precision.compute) + (has_masters ? 4 * owned : 0);

  const int64_t gradients = plan.reduces_each_round() ? owned + total(layout.staging_sizes) : layout.total_size;
  const bool stages = plan.reproducible || !options.has_reduce;
  cost.grad_bytes = 4 * (gradients + (stages ? (plan.world_size() - 1) * total(layout.summed_sizes[rank]) : 0));
}

// Stage 3 gathers a block for each pass, except that the two staging buffers still hold the blocks where a pass turns
// round.
int64_t gathers_per_step(const ShardPlan& plan, const BlockLayout& layout, int position, int64_t rounds) {
  if (plan.stage < 3 || position < 0) return 1;
  const int64_t forward = position < 2 ? 1 : rounds;
  return forward + (position + 2 < std::ssize(layout.sequence) ? rounds : 0);
}

// The gradients that the other ranks send to `root` in a step.
int64_t contributions_to(int root, const ShardPlan& plan, int64_t micro_batches) {
  const int world = plan.world_size();
  if (!plan.reduces_each_round()) micro_batches = std::min<int64_t>(micro_batches, world);
  return micro_batches - (micro_batches / world + (root < micro_batches % world ? 1 : 0));
}

}  // namespace

std::vector<RankCost> rank_costs(const Registry& registry, const ShardPlan& plan, const CostOptions& options) {
  const BlockLayout layout(registry, plan);
  const int64_t rounds = ceil_div(options.micro_batches, plan.world_size());

  // In elements: all that is gathered in a step; and by owner, the part of it that is their own, and what they train.
  int64_t gathered = 0;
  std::vector<int64_t> own(plan.shard_size);
  std::vector<int64_t> trained(plan.shard_size);
  std::vector<int64_t> summed(plan.world_size());
  for (const BlockLayout::Block& block : layout.blocks) {
    for (const ReduceRange& range : block.ranges) summed[range.root] += range.count;
    for (const int index : block.assignments) {
      const Assignment& assignment = plan.assignments[index];
      if (!assignment.frozen) trained[assignment.owner] += assignment.count;
      if (assignment.frozen && (plan.stage < 3 || block.position < 0)) continue;
      const int64_t elements = assignment.count * gathers_per_step(plan, layout, block.position, rounds);
      gathered += elements;
      own[assignment.owner] += elements;
    }
  }

  std::vector<RankCost> costs(plan.world_size());
  for (int rank = 0; rank < plan.world_size(); ++rank) {
    RankCost& cost = costs[rank];
    const int owner = rank % plan.shard_size;
    cost.state_bytes = plan.loads[owner].state_bytes;
    cost.optimizer_flops = plan.loads[owner].flops;
    if (plan.is_local()) {
      cost.grad_bytes = 4 * layout.total_size;
      cost.param_bytes = weight_and_gradient_bytes(registry, options.precision) - cost.grad_bytes;
      continue;
    }
    count_memory(cost, rank, plan, layout, options);
    const int64_t from_replicas = trained[owner] - summed[rank];
    cost.received_bytes = 4 * (summed[rank] * contributions_to(rank, plan, options.micro_batches) + from_replicas) +
                          (gathered - own[owner]) * size_of(options.precision.compute);
  }
  return costs;
}

}  // namespace lathe
