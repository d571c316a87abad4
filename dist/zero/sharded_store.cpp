#include "dist/zero/sharded_store.h"

#include <utility>

#include "runtime/local_store.h"

namespace lathe {

ShardedStore::ShardedStore(const Registry& registry, const ShardPlan& plan, Communicator& world, Device& device,
                           Precision precision)
    : rank_{registry, plan, BlockLayout(registry, plan), world, device},
      group_(rank_),
      dtype_(precision.compute),
      weights_(rank_, dtype_),
      gradients_(rank_) {
  const bool has_masters = dtype_ == DType::bf16 && precision.master_weights;
  const Tensor masters = has_masters ? Tensor::zeros(device, {rank_.layout.owned_sizes[rank_.owner()]}) : Tensor();
  for (int index = 0; index < std::ssize(plan.assignments); ++index) {
    const Assignment& assignment = plan.assignments[index];
    if (assignment.owner != rank_.owner()) continue;
    Shard shard{.param = assignment.param, .first = assignment.first, .grad = gradients_.owned(index)};
    (dtype_ == DType::f32 ? shard.master : shard.rounded) = weights_.owned(index);
    if (has_masters) shard.master = flat_slice(masters, rank_.layout.places[index].in_owned, assignment.count);
    shards_.push_back(std::move(shard));
  }
}

void ShardedStore::acquire(int block, Pass pass) {
  if (pass == Pass::backward) gradients_.backward_reaches(block);
  weights_.acquire(block, pass);
  rank_.world.progress();
}

void ShardedStore::gradient_ready(int buffer) {
  gradients_.gradient_ready(buffer);
  rank_.world.progress();
}

void ShardedStore::values_replaced() {
  round_masters(shards_);
  weights_.refresh(true);
}

std::vector<std::string> ShardedStore::ShardGroup::all_gather_bytes(std::string_view mine) {
  const std::vector<std::string> all = context.world.all_gather(mine);
  const auto first = all.begin() + context.shard_group().first;
  return {first, first + size()};
}

}  // namespace lathe
