#pragma once

#include <string>

#include "apps/terminal.h"
#include "apps/train/config.h"
#include "apps/train/run_data.h"
#include "dist/checkpoint/manifest.h"
#include "dist/comm/communicator.h"
#include "dist/plan.h"

namespace lathe {

// What a run is about to do, in a few labelled lines: device, ranks, model, data, batch, memory and optimizer.
std::string describe_run(const RunConfig& config, const RunData& data, const RunPosition& from,
                         const Registry& registry, const Device& device, const Communicator& world,
                         const ShardPlan& plan, const std::string& memory);

// `lathe plan` shows these parts too.
std::string describe_model(const RunConfig& config, const Registry& registry);
// A line that starts with a line break, or nothing without a ramp.
std::string describe_ramp(const TrainConfig& train);
std::string describe_sharding(const ShardPlan& plan);
// Also warns of each state_dtype that has no effect.
std::string describe_optimizer(const RunConfig& config, const Registry& registry);

// The busiest rank's load divided by the mean load: 1 is perfect balance.
struct Imbalance {
  double flops = 1;
  double state_bytes = 1;
};
Imbalance imbalance_of(const ShardPlan& plan);

}  // namespace lathe
