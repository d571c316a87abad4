#include "apps/train/log/curves.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <span>

#include "apps/train/log/step_lines.h"
#include "runtime/base/integer.h"

namespace lathe {
namespace {

struct Mean {
  double sum = 0;
  double count = 0;

  void add(double value) {
    sum += value;
    ++count;
  }
  std::optional<double> value() const { return count > 0 ? std::optional(sum / count) : std::nullopt; }
};

// Keeps the last point of each bin. The bins' width is a power of two, so runs of one length get the same bins.
Curve thinned(Curve points, bool with_mean_loss) {
  std::erase_if(points, [](const CurvePoint& point) { return !std::isfinite(point.loss); });
  const size_t width = std::bit_ceil<size_t>(ceil_div(std::ssize(points), kMostCurvePoints));
  Curve curve;
  for (size_t first = 0; first < points.size(); first += width) {
    const std::span bin = std::span(points).subspan(first, std::min(width, points.size() - first));
    Mean loss;
    for (const CurvePoint& point : bin) loss.add(point.loss);
    curve.push_back({bin.back().tokens, bin.back().seconds, with_mean_loss ? *loss.value() : bin.back().loss});
  }
  return curve;
}

// A value that the line lacks is NaN.
struct Step {
  double step = 0, tokens = 0, loss = 0, step_ms = 0, optimizer_ms = 0, peak_memory_bytes = 0;
  std::optional<double> val_loss{};
};

Step step_of(const StepLine& line) {
  const auto loss = [&](const char* key) -> double {
    const double value = number_at(line.values, key).value_or(NAN);
    return std::abs(value) <= FLT_MAX ? value : NAN;
  };
  const auto amount = [&](const char* key) { return amount_at(line.values, key); };
  Step step{
      line.step, line.tokens, loss("loss"), amount("step_ms"), amount("optimizer_ms"), amount("peak_memory_bytes")};
  if (number_at(line.values, "val_loss")) step.val_loss = loss("val_loss");
  return step;
}

}  // namespace

LoggedMetrics read_metrics(const std::filesystem::path& path, int64_t planned_steps, int64_t optimizer_from_step) {
  LoggedMetrics metrics;
  const int64_t tail_begin = planned_steps - std::max<int64_t>(1, planned_steps / 50);
  Mean tail_loss;
  Mean step_ms;
  Mean optimizer_ms;
  metrics.damaged_lines = for_each_step(path, [&](const StepLine& line) {
    const Step step = step_of(line);
    if (step.step_ms >= 0) metrics.seconds += step.step_ms / 1e3;
    const bool is_timed = metrics.step > optimizer_from_step;  // the first step is slow
    if (is_timed && step.step_ms >= 0) step_ms.add(step.step_ms);
    if (is_timed && step.optimizer_ms >= 0) optimizer_ms.add(step.optimizer_ms);
    if (step.peak_memory_bytes >= 0) {
      metrics.peak_memory_bytes = std::max(metrics.peak_memory_bytes, static_cast<int64_t>(step.peak_memory_bytes));
    }
    metrics.step = static_cast<int64_t>(step.step);
    metrics.tokens = static_cast<int64_t>(step.tokens);

    metrics.training.push_back({step.tokens, metrics.seconds, step.loss});
    if (metrics.step > tail_begin && std::isfinite(step.loss)) tail_loss.add(step.loss);
    metrics.ends_in_validation = step.val_loss.has_value();
    if (step.val_loss) {
      metrics.validation.push_back({step.tokens, metrics.seconds, *step.val_loss});
      metrics.val_loss = step.val_loss;
    }
  });
  metrics.train_loss = tail_loss.value();
  metrics.step_ms = step_ms.value();
  metrics.optimizer_ms = optimizer_ms.value();
  metrics.training = thinned(std::move(metrics.training), true);
  metrics.validation = thinned(std::move(metrics.validation), false);
  return metrics;
}

}  // namespace lathe
