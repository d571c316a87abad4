#pragma once

#include <cstdint>
#include <vector>

#include "dist/comm/communicator.h"
#include "dist/plan.h"
#include "runtime/base/function_ref.h"
#include "runtime/statistics.h"
#include "runtime/weights.h"

namespace lathe {

class ShardedStore;

// Spreads a model's weights and a step's micro-batches over the ranks. The model and the Optimizer are then used as
// on one device. All ranks must make the same calls to all three.
class DataParallel {
 public:
  // Allocates `weights` as the plan says. The weights and the communicator must outlive this.
  DataParallel(Weights& weights, Communicator& world, ShardPlan plan, Device& device, Precision precision);

  Communicator& world() const { return world_; }
  const ShardPlan& plan() const { return plan_; }
  // Whether this rank saves its shards of the parameter. Of the replicas that hold the same shards, exactly one does.
  bool saves(int param) const { return param % plan_.replicas == world_.rank() / plan_.shard_size; }

  // The micro-batches that this rank will be asked to run, in order: those with j mod world size = rank. At stage 3
  // all ranks must take part in each gather, so a rank with none left for the last round repeats the step's last.
  std::vector<int64_t> share_of(int64_t micro_batches) const;

  // `run(j)` runs micro-batch j forward and backward. The gradients are then summed, and ready for Optimizer::step.
  // Those of several calls before one step add up. Every rank gets the statistics of all micro-batches.
  Statistics backward(int64_t micro_batches, FunctionRef<MicroBatchReport(int64_t)> run);
  // `run(j)` returns micro-batch j's loss as an fp32 scalar. Every rank gets all the losses.
  std::vector<float> forward(int64_t micro_batches, FunctionRef<Tensor(int64_t)> run);

 private:
  std::vector<float> gather_results(int64_t micro_batches, const std::vector<Tensor>& results);

  Communicator& world_;
  ShardPlan plan_;
  ShardedStore* store_ = nullptr;  // null if plan_.is_local()
};

}  // namespace lathe
