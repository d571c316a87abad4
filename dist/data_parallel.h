#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "dist/comm/communicator.h"
#include "dist/pipeline/schedule.h"
#include "dist/plan.h"
#include "runtime/base/function_ref.h"
#include "runtime/statistics.h"
#include "runtime/weights.h"

namespace lathe {

class ShardedStore;
class StagedModel;

// Spreads a model's weights and a step's micro-batches over the ranks. The model and the Optimizer are then used as
// on one device. All ranks must make the same calls to all three.
class DataParallel {
 public:
  // Allocates `weights` as the plan says. The weights and the communicator must outlive this. With a
  // pipeline or expert parallelism, the weights work only as long as this lives.
  DataParallel(Weights& weights, Communicator& world, ShardPlan plan, Device& device, Precision precision);

  Communicator& world() const { return groups_.world; }
  const ShardPlan& plan() const { return plan_; }
  // Whether this rank saves its shards of the parameter. Of the replicas that hold the same shards, exactly one does.
  bool saves(int param) const;

  // The micro-batches that this rank will be asked to run, in order: those with j mod D = its data-parallel rank. Under
  // ZeRO stage 3 or expert parallelism the others need it in every round, so with none left it repeats the step's last.
  std::vector<int64_t> share_of(int64_t micro_batches) const;

  // `run(j)` runs micro-batch j forward and backward. The gradients are then summed, and ready for Optimizer::step.
  // Those of several calls before one step add up. Every rank gets the statistics of all micro-batches.
  Statistics backward(int64_t micro_batches, FunctionRef<MicroBatchReport(int64_t)> run);
  // `run(j)` returns micro-batch j's loss as an fp32 scalar. Every rank gets all the losses.
  std::vector<float> forward(int64_t micro_batches, FunctionRef<Tensor(int64_t)> run);

  // The same in any layout. A pipeline and expert parallelism need these two. The gradients are those of the mean loss.
  Statistics backward(int64_t micro_batches, const StagedModel& model);
  Statistics forward(int64_t micro_batches, const StagedModel& model);
  // For micro-batches of unequal sizes: the gradients of the sum over j of loss_weights[j] times loss j. None may be 0.
  Statistics weighted_backward(std::span<const float> loss_weights, const StagedModel& model);

  // Enough micro-batches for one call to keep all ranks busy most of the time.
  int64_t micro_batches_at_once() const;
  // Of any layer's rows on this rank, in the latest backward(). More than one means that expert_capacity was short.
  int64_t most_waves() const { return most_waves_; }

 private:
  Statistics run_stages(int64_t micro_batches, const StagedModel& model, std::span<const float> loss_weights);

  ShardPlan plan_;
  RankGroups groups_;
  ShardedStore* store_ = nullptr;                                   // null if plan_.is_local()
  std::map<std::pair<int64_t, bool>, PipelineSchedule> schedules_;  // by rounds, and whether they run backward
  int64_t most_waves_ = 0;
};

}  // namespace lathe
