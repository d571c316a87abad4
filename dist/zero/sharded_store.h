#pragma once

#include <vector>

#include "dist/zero/gathered_weights.h"
#include "dist/zero/reduced_gradients.h"
#include "runtime/param_store.h"

namespace lathe {

// A model's parameters, spread over ranks by a plan. DataParallel drives it.
class ShardedStore : public ParamStore {
 public:
  ShardedStore(const Registry& registry, const ShardPlan& plan, Communicator& world, Device& device,
               Precision precision);

  ReducedGradients& gradients() { return gradients_; }

  Device& device() const override { return rank_.device; }
  DType dtype() const override { return dtype_; }

  Tensor value(int buffer) override { return weights_.value(buffer); }
  GradientTarget gradient(int buffer) override { return gradients_.gradient(buffer); }

  void acquire(int block, Pass pass) override;
  void release(int block) override { weights_.release(block); }
  void gradient_ready(int buffer) override;

  void finish_gradients() override { gradients_.hand_over(); }
  const std::vector<Shard>& shards() const override { return shards_; }
  ProcessGroup* shard_group() override { return group_.size() > 1 ? &group_ : nullptr; }
  void values_replaced() override;
  void values_updated() override { weights_.refresh(false); }

 private:
  // Gathers over the whole world, and keeps this group's results.
  struct ShardGroup : ProcessGroup {
    explicit ShardGroup(const RankContext& own) : ProcessGroup(own.owner(), own.plan.shard_size), context(own) {}
    std::vector<std::string> all_gather_bytes(std::string_view mine) override;
    const RankContext& context;
  };

  RankContext rank_;
  ShardGroup group_;
  DType dtype_;
  GatheredWeights weights_;
  ReducedGradients gradients_;
  std::vector<Shard> shards_;
};

}  // namespace lathe
