#include "apps/train/log/curves.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <string_view>

#include "apps/train/log/metrics_line.h"
#include "runtime/io/lines.h"

namespace lathe {
namespace {

struct Mean {
  double sum = 0;
  int64_t count = 0;

  void add(double value) {
    sum += value;
    ++count;
  }
  std::optional<double> value() const {
    return count > 0 ? std::optional(sum / static_cast<double>(count)) : std::nullopt;
  }
};

// Gathers points in bins of equal width, which doubles whenever there would be too many. Runs of one length therefore
// get the same bins.
class Bins {
 public:
  void add(const CurvePoint& point) {
    if (!std::isfinite(point.loss)) return;
    if (bins_.empty() || bins_.back().loss.count == width_) {
      if (bins_.size() == kMostCurvePoints) widen();
      bins_.emplace_back();
    }
    bins_.back().last = point;
    bins_.back().loss.add(point.loss);
  }

  Curve lasts() const {
    Curve curve;
    curve.reserve(bins_.size());
    for (const Bin& bin : bins_) curve.push_back(bin.last);
    return curve;
  }

  Curve means() const {
    Curve curve = lasts();
    for (size_t i = 0; i < curve.size(); ++i) curve[i].loss = *bins_[i].loss.value();
    return curve;
  }

 private:
  struct Bin {
    CurvePoint last;
    Mean loss;
  };

  void widen() {
    for (size_t i = 0; i < bins_.size(); i += 2) {
      bins_[i / 2] = {bins_[i + 1].last, {bins_[i].loss.sum + bins_[i + 1].loss.sum, 2 * width_}};
    }
    bins_.resize(bins_.size() / 2);
    width_ *= 2;
  }

  std::vector<Bin> bins_;
  int64_t width_ = 1;
};

struct Step {
  std::optional<double> step{}, tokens{}, loss{}, val_loss{}, step_ms{}, optimizer_ms{}, peak_memory_bytes{};

  std::optional<double>* field(std::string_view key) {
    if (key == "step") return &step;
    if (key == "tokens") return &tokens;
    if (key == "loss") return &loss;
    if (key == "val_loss") return &val_loss;
    if (key == "step_ms") return &step_ms;
    if (key == "optimizer_ms") return &optimizer_ms;
    return key == "peak_memory_bytes" ? &peak_memory_bytes : nullptr;
  }
};

// A loss is fp32, so a larger number is no more finite than null is. That also keeps the report's sums finite.
Step parse_step(std::string_view line) {
  Step parsed;
  for_each_number(line, [&](std::string_view key, double value) {
    if (std::optional<double>* field = parsed.field(key)) *field = std::abs(value) <= FLT_MAX ? value : NAN;
  });
  return parsed;
}

bool is_amount(std::optional<double> value) { return value && *value >= 0 && *value < 9e18; }

// Passes on the lines whose steps and tokens ascend. A line that jumps ahead may follow a gap, or have a damaged
// number, so the next few lines vote on each.
class AscendingSteps {
 public:
  explicit AscendingSteps(FunctionRef<void(const Step&)> accept) : accept_(accept) {}

  void add(const Step& step) {
    waiting_.push_back(step);
    if (waiting_.size() > kVoters) decide();
  }

  // Returns how many lines were left out.
  int64_t finish() {
    while (!waiting_.empty()) decide();
    return left_out_;
  }

 private:
  static constexpr size_t kVoters = 4;

  static bool follows(const Step& next, const Step& last) { return next.step > last.step && next.tokens > last.tokens; }

  void decide() {
    const Step step = waiting_.front();
    waiting_.pop_front();
    int in_favour = 0;
    int against = 0;
    for (const Step& later : waiting_) {
      if (follows(later, last_)) ++(follows(later, step) ? in_favour : against);
    }
    if (follows(step, last_) && (against == 0 || in_favour > against)) {
      last_ = step;
      accept_(step);
    } else {
      ++left_out_;
    }
  }

  FunctionRef<void(const Step&)> accept_;
  std::deque<Step> waiting_;
  Step last_{.step = 0, .tokens = 0};
  int64_t left_out_ = 0;
};

}  // namespace

LoggedMetrics read_metrics(const std::filesystem::path& path, int64_t planned_steps) {
  LoggedMetrics metrics;
  const int64_t tail_begin = planned_steps - std::max<int64_t>(1, planned_steps / 50);
  Bins training;
  Bins validation;
  Mean tail;
  Mean step_ms;
  Mean optimizer_ms;
  const auto accept = [&](const Step& step) {
    if (is_amount(step.step_ms)) metrics.seconds += *step.step_ms / 1e3;
    if (metrics.step > 0 && is_amount(step.step_ms)) step_ms.add(*step.step_ms);
    if (metrics.step > 0 && is_amount(step.optimizer_ms)) optimizer_ms.add(*step.optimizer_ms);
    if (is_amount(step.peak_memory_bytes)) {
      metrics.peak_memory_bytes = std::max(metrics.peak_memory_bytes, static_cast<int64_t>(*step.peak_memory_bytes));
    }
    metrics.step = static_cast<int64_t>(*step.step);
    metrics.tokens = static_cast<int64_t>(*step.tokens);

    const double loss = step.loss.value_or(NAN);
    training.add({*step.tokens, metrics.seconds, loss});
    if (metrics.step > tail_begin && std::isfinite(loss)) tail.add(loss);
    metrics.ends_in_validation = step.val_loss.has_value();
    if (step.val_loss) {
      validation.add({*step.tokens, metrics.seconds, *step.val_loss});
      metrics.val_loss = step.val_loss;
    }
  };

  AscendingSteps steps(accept);
  for_each_line(path, [&](std::string_view line, bool has_ended) {
    const size_t end = line.find_last_not_of(" \t");
    if (end == std::string_view::npos) return;
    const Step step = parse_step(line);
    bool is_sound =
        line[end] == '}' && line.find('\0') == std::string_view::npos && is_amount(step.step) && is_amount(step.tokens);
    // The full check is slow, so it is for the lines that a final loss can come from.
    if (is_sound && (step.val_loss || *step.step > static_cast<double>(tail_begin))) {
      is_sound = nlohmann::json::accept(line);
    }
    if (is_sound) return steps.add(step);
    if (has_ended) ++metrics.damaged_lines;  // the last line may be on its way
  });
  metrics.damaged_lines += steps.finish();
  metrics.train_loss = tail.value();
  metrics.step_ms = step_ms.value();
  metrics.optimizer_ms = optimizer_ms.value();
  metrics.training = training.means();
  metrics.validation = validation.lasts();
  return metrics;
}

}  // namespace lathe
