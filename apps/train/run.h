#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "apps/ranks.h"
#include "apps/train/config.h"
#include "apps/train/log/metrics.h"
#include "apps/train/log/progress.h"
#include "apps/train/log/trace.h"
#include "apps/train/run_data.h"
#include "apps/train/run_folder.h"
#include "apps/train/stop.h"
#include "dist/data_parallel.h"
#include "model/transformer.h"
#include "optim/optimizer.h"

namespace lathe {

// What the loop works with. All of it must outlive the Trainer.
struct TrainingParts {
  const RunConfig& config;
  const RunData& data;
  const RunFolder& folder;
  const Transformer& model;
  const Weights& weights;
  Optimizer& optimizer;
  DataParallel& parallel;
  Ranks& ranks;
  Batch probe;  // any micro-batch of the training data
  StepTrace* trace = nullptr;
};

// The training loop. Every rank runs it, and takes the same turns; rank 0 also keeps the logs.
class Trainer {
 public:
  // The folder has been begun, and the weights and the optimizer stand at `position`.
  Trainer(const TrainingParts& parts, const RunPosition& position, Stopwatch since_launch);

  // Does the validation that was due at the checkpoint's step, and that the log lacks.
  void catch_up_on_validation();
  // Trains to the last step or until told to stop, and saves. Throws if the run diverges.
  void run();

 private:
  StepMetrics train_step();
  Batch next_batch();
  double next_lr_factor() const;
  void advance_position(bool has_skipped);
  void add_speed_and_memory(StepMetrics& metrics) const;
  int64_t last_update() const { return position_.step - position_.skipped_in_a_row; }
  bool has_diverged() const { return position_.skipped_in_a_row > train_.max_skipped_steps; }
  bool is_due(int64_t interval) const;
  std::optional<ValidationLosses> evaluate();
  void skip_or_stop(const StepMetrics& metrics) const;
  std::string find_ruin();
  [[noreturn]] void stop_for(const std::string& ruin) const;
  [[noreturn]] void diverge(const std::string& message) const;
  std::string way_back() const;
  void save();
  void drop_spare_checkpoint();
  void finish();

  const RunConfig& config_;
  const TrainConfig& train_;
  const RunData& data_;
  const RunFolder& folder_;
  const Transformer& model_;
  const Weights& weights_;
  Optimizer& optimizer_;
  DataParallel& parallel_;
  Ranks& ranks_;
  StepTrace* trace_;
  Communicator& world_;
  Device& device_;
  std::optional<double> peak_flops_;  // of all ranks together

  RunPosition position_;
  int64_t saved_step_;
  bool may_have_spare_checkpoint_;
  std::optional<bool> loss_is_finite_;  // of the present weights, if one has been computed
  bool owes_validation_ = false;
  std::vector<int64_t> share_;  // the micro-batches of a step that this rank runs
  Batch probe_;                 // one micro-batch, to try the last weights on
  Loader loader_;
  CheckpointStore checkpoints_;
  std::optional<MetricsLog> log_;
  StopVote stop_;
  Progress progress_;
};

}  // namespace lathe
