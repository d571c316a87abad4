#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "apps/train/diagnostics.h"
#include "apps/train/log/event_file.h"
#include "apps/train/log/step_log.h"
#include "apps/train/run_folder.h"
#include "apps/train/validation.h"
#include "model/objective.h"
#include "optim/optimizer.h"

namespace lathe {

struct StepMetrics {
  int64_t step = 0;
  int64_t tokens = 0;  // so far
  int64_t epoch = 0;   // of the step's last sample, from 1
  double loss = 0;
  std::optional<double> head_z_loss;
  std::optional<double> mtp_loss;
  std::optional<double> max_logit;      // under qk_clip
  std::optional<StepSummary> routing;   // of an MoE model
  std::optional<int64_t> expert_waves;  // under expert parallelism
  double lr = 0;
  std::optional<double> fallback_lr;  // under a schedule of its own
  StepResult update;
  double tokens_per_s = 0;
  double step_ms = 0;
  double optimizer_ms = 0;
  std::optional<double> mfu;
  int64_t peak_memory_bytes = 0;
  std::optional<Diagnostics> diagnostics;

  ValidationLosses validation;
  bool validation_pending = false;  // it was due, but a signal cut it short
};

// A run's metrics.jsonl, param_metrics.jsonl, diagnostics.jsonl and TensorBoard file.
class MetricsLog {
 public:
  // Continues after `step`.
  MetricsLog(const RunFolder& folder, int64_t step);

  void write(const StepMetrics& metrics);
  // A call that syncs to disk what has been written so far. Another thread may make it while this one writes on.
  std::function<void()> sync_call() const;

  // Whether that step's line has val_pending, or is the run's last and has no validation loss. Writes nothing.
  static bool awaits_validation(const RunFolder& folder, int64_t step, bool is_last);
  // Adds the losses to the last step's line.
  void complete_validation(const ValidationLosses& losses);

 private:
  // A file that is created by its first line.
  struct OptionalLog {
    OptionalLog(std::filesystem::path file, int64_t step);
    void write(int64_t step, std::string line);
    const StepLog* if_open() const { return log ? &*log : nullptr; }

    std::filesystem::path path;
    std::optional<StepLog> log;
  };

  StepLog steps_;
  OptionalLog params_;
  OptionalLog diagnostics_;
  EventFile events_;  // last, since the others cut the files that this one copies
};

}  // namespace lathe
