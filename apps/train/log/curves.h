// Reads a run's metrics.jsonl, also while training writes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace lathe {

struct CurvePoint {
  double tokens = 0;
  double seconds = 0;  // of training steps, without evaluating and saving
  double loss = 0;
};
using Curve = std::vector<CurvePoint>;

inline constexpr size_t kMostCurvePoints = 128;

struct LoggedMetrics {
  int64_t step = 0;  // the last one, as are `tokens` and `val_loss`
  int64_t tokens = 0;
  std::optional<double> val_loss;    // NaN if it was not finite
  bool ends_in_validation = false;   // `val_loss` is that of `step`
  std::optional<double> train_loss;  // the mean over the last 2% of the planned steps

  double seconds = 0;
  // These are means, so that periodic work counts. They leave out the first step, which allocates memory.
  std::optional<double> step_ms;
  std::optional<double> optimizer_ms;
  int64_t peak_memory_bytes = 0;

  Curve training;    // each point is the mean since the one before
  Curve validation;  // evenly thinned, and always with the last value

  int64_t damaged_lines = 0;
};

// A missing file is a run that has not taken a step yet. Skips lines that are damaged or repeat a step.
// The mean times leave out the steps up to `optimizer_from_step`, which another optimizer took.
LoggedMetrics read_metrics(const std::filesystem::path& path, int64_t planned_steps, int64_t optimizer_from_step = 0);

}  // namespace lathe
