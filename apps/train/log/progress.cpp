#include "apps/train/log/progress.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "apps/screen.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";
constexpr int64_t kEpochsAnnounced = 10;
constexpr double kTinyClipFactor = 1e-4;

}  // namespace

Progress::Progress(int64_t from_step, int64_t last_step, int64_t total_steps, int64_t from_tokens, int64_t last_tokens)
    : from_step_(from_step),
      last_step_(last_step),
      total_steps_(total_steps),
      from_tokens_(from_tokens),
      last_tokens_(last_tokens),
      step_(from_step),
      warnings_above_bar_([this](const std::string& message) {
        const std::scoped_lock lock(bar_mutex_);
        erase_bar();
        warnings_above_bar_.pass_on(message);
        print_raw(bar_);
      }) {}

Progress::~Progress() {
  if (!bar_.empty()) print_raw("\n");
}

void Progress::show(const StepMetrics& metrics) {
  step_ = metrics.step;
  announce_events(metrics);
  const bool has_bar = terminal_columns() > 0;
  const bool always_shown = step_ == from_step_ + 1 || step_ == last_step_ || !metrics.validation.empty();
  if (always_shown || since_shown_.seconds() >= (has_bar ? 0.1 : 1.0)) {
    since_shown_ = {};
    if (has_bar) {
      draw(describe(metrics));
    } else {
      print_line(fmt::format("step {}/{}  {}", step_, total_steps_, describe(metrics)));
    }
  }
  if (!metrics.validation.empty()) show(step_, metrics.validation);
}

void Progress::show(int64_t step, const ValidationLosses& losses) {
  std::string line = fmt::format("step {}/{}", step, total_steps_);
  for (const auto& [name, loss] : losses) line += fmt::format("  {} {:.4f}", name, loss);
  print_above_bar(line);
  if (!std::isfinite(losses[0].second)) warn("the validation loss is not finite, so the model has diverged");
}

void Progress::show_activity(const std::string& activity) {
  if (terminal_columns() == 0) return;
  const std::scoped_lock lock(bar_mutex_);
  const std::string metrics_bar = bar_;
  draw(activity);
  if (!metrics_bar.empty()) bar_ = metrics_bar;  // the next message redraws this
}

void Progress::close(const std::string& message) {
  const std::scoped_lock lock(bar_mutex_);
  if (!bar_.empty()) print_raw(kEraseLine + std::exchange(bar_, "") + "\n");
  print_line(message);
}

void Progress::print_above_bar(const std::string& message) {
  const std::scoped_lock lock(bar_mutex_);
  erase_bar();
  print_line(message);
  print_raw(bar_);
}

void Progress::announce_events(const StepMetrics& metrics) {
  if (metrics.epoch > epoch_ && epoch_ < kEpochsAnnounced) {
    print_above_bar(fmt::format("step {} is in epoch {}: the training data repeats{}", step_, metrics.epoch,
                                metrics.epoch >= kEpochsAnnounced ? " (later epochs are only in metrics.jsonl)" : ""));
  }
  epoch_ = metrics.epoch;
  if (!metrics.update.skipped && metrics.update.clip_factor < kTinyClipFactor && !warned_of_clipping_) {
    warned_of_clipping_ = true;
    warn(
        fmt::format("step {}: the gradient norm is {:.3g}, so clipping scales it by {:.3g}. Gradients that fall below "
                    "the optimizer's eps stall training; check optimizer.lr and train.grad_clip",
                    step_, metrics.update.grad_norm, metrics.update.clip_factor));
  }
}

std::string Progress::describe(const StepMetrics& metrics) const {
  const double seconds_left = seconds() * static_cast<double>(last_tokens_ - metrics.tokens) /
                              static_cast<double>(metrics.tokens - from_tokens_);
  return fmt::format(
      "loss {:.4f}  {} tokens/s  MFU {}  {} left", metrics.loss, format_count(std::llround(metrics.tokens_per_s)),
      metrics.mfu ? fmt::format("{:.1f}%", 100 * *metrics.mfu) : "unknown", format_duration(seconds_left));
}

void Progress::draw(const std::string& text) {
  constexpr int kRoomForMetrics = 58;
  const std::string total = std::to_string(total_steps_);
  const double share = static_cast<double>(step_) / static_cast<double>(total_steps_);
  const std::scoped_lock lock(bar_mutex_);
  bar_ = progress_line(fmt::format("{:>{}}/{} ", step_, total.size(), total), share, text, kRoomForMetrics,
                       terminal_columns());
  print_raw(kEraseLine + bar_);
}

void Progress::erase_bar() const {
  if (!bar_.empty()) print_raw(kEraseLine);
}

}  // namespace lathe
