#include "apps/train/session.h"

#include "apps/train/memory.h"
#include "dist/zero/scratch.h"
#include "runtime/host/parallel.h"

namespace lathe {

Session::Session(const RunConfig& run_config, Communicator& ranks)
    : config(run_config),
      world(ranks),
      model(config.model, weights),
      plan(plan_shards(weights.registry(), config.optimizer, config.dist, world.size())) {
  model.set_recompute(config.train.recompute);
}

std::string Session::require_memory(const Device& device, Precision precision, const std::vector<int>& ranks) const {
  const Registry& registry = weights.registry();
  const CostOptions options{precision, config.train.micro_batches(), world.has_reduce()};
  return check_memory(config, rank_costs(registry, plan, options), ranks, precision.compute, device,
                      update_scratch_bytes(registry, config.optimizer, plan, device.kind(), thread_count()));
}

void Session::allocate_weights(Device& device, Precision precision) {
  parallel.emplace(weights, world, plan, device, precision);
}

void Session::allocate(Device& device, Precision precision) {
  allocate_weights(device, precision);
  optimizer.emplace(config.optimizer, weights, config.seed);
}

}  // namespace lathe
