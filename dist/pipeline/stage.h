// Takes one rank through its actions in a schedule.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "dist/pipeline/schedule.h"
#include "dist/reports.h"
#include "dist/zero/sharded_store.h"
#include "runtime/staged_model.h"

namespace lathe {

struct StageSetup {
  const StagedModel& model;
  const ShardPlan& plan;
  const RankGroups& groups;
  ShardedStore* store;  // null if the plan is local
  int64_t micro_batches;
  std::vector<int64_t> share;           // DataParallel::share_of() them
  std::span<const float> loss_weights;  // by micro-batch, for the backward pass
};

struct StageOutcome {
  std::vector<StageReport> reports;
  int64_t most_waves = 0;  // of any layer's rows
};

StageOutcome run_stage(const PipelineSchedule& schedule, const StageSetup& setup);

}  // namespace lathe
