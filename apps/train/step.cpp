#include "apps/train/step.h"

#include <algorithm>

#include "apps/train/log/progress.h"
#include "runtime/profile.h"
#include "runtime/tape.h"

namespace lathe {

StepOutcome step(Session& session, const Batch& batch, int64_t micro_batches, const StepOptions& options,
                 const std::function<void()>& before_update) {
  const Span span("step");
  const TrainConfig& train = session.config.train;

  // 1. This rank's micro-batches go to the device, as [micro-batches, B, T].
  const std::vector<int64_t> mine = session.parallel->share_of(micro_batches);
  const Shape shape{std::ssize(mine), train.micro_batch_size, train.seq_len};
  const Tensor tokens = Tensor::from_ints(session.device(), shape, batch.inputs);
  const Tensor targets = Tensor::from_ints(session.device(), shape, batch.targets);

  // 2. Each runs forward and backward. The gradients add up over all ranks, and the tape scales them to a mean.
  const auto forward_and_backward = [&](int64_t micro_batch) {
    const int64_t i = std::ranges::lower_bound(mine, micro_batch) - mine.begin();
    Tape tape(1.0f / static_cast<float>(micro_batches));
    tape.promise_backward();
    const Objective objective = session.model.objective(tokens.at(i), targets.at(i));
    tape.backward(objective.total);
    return objective.report();
  };
  const StepSummary statistics =
      summarize_step(session.parallel->backward(micro_batches, forward_and_backward), session.config.model);
  if (before_update) before_update();

  // 3. The optimizer clips the gradients and moves the weights. It skips a gradient that is not finite.
  const Stopwatch optimizer_time;
  const StepResult update = session.optimizer->step(options);
  if (!update.skipped) session.model.rebalance(statistics);
  session.device().synchronize();
  return {statistics, update, optimizer_time.seconds()};
}

}  // namespace lathe
