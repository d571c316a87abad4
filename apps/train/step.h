// One training step: forward, backward and update. `lathe train`, `lathe bench` and `lathe doctor` all run this one.
#pragma once

#include <functional>

#include "apps/train/session.h"
#include "data/loader.h"

namespace lathe {

struct StepOutcome {
  StepSummary statistics;  // the loss before the update, and an MoE model's expert loads
  StepResult update;
  double optimizer_seconds = 0;
};

// All ranks call it together. `batch` holds this rank's share of the step's `micro_batches`, which
// DataParallel::share_of() lists. `before_update` may read or change the gradients.
StepOutcome step(Session& session, const Batch& batch, int64_t micro_batches, StepOptions options,
                 const std::function<void()>& before_update = {});

}  // namespace lathe
