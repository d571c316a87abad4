#include "apps/train/log/metrics.h"

#include <fmt/core.h>

#include <cmath>

#include "apps/train/log/diagnostics_line.h"
#include "apps/train/log/metrics_line.h"
#include "runtime/base/log.h"

namespace lathe {
namespace {

constexpr const char* kPending = "val_pending";

std::string text_of(const LogLine& line) { return line.dump(-1, ' ', false, LogLine::error_handler_t::replace); }

// Further digits of a timing would be noise.
double rounded(double value) { return std::round(value * 1e4) / 1e4; }

LogLine with_losses(LogLine line, const ValidationLosses& losses) {
  for (const auto& [name, loss] : losses) line[name] = loss;
  return line;
}

LogLine step_line(const StepMetrics& metrics) {
  LogLine line = {{"step", metrics.step},
                  {"tokens", metrics.tokens},
                  {"epoch", metrics.epoch},
                  {"loss", metrics.loss},
                  {"lr", metrics.lr},
                  {"grad_norm", metrics.update.grad_norm},
                  {"clip_factor", metrics.update.clip_factor}};
  if (metrics.fallback_lr) line["fallback_lr"] = *metrics.fallback_lr;
  if (metrics.update.skipped) line["skipped"] = true;
  line["tokens_per_s"] = rounded(metrics.tokens_per_s);
  line["step_ms"] = rounded(metrics.step_ms);
  line["optimizer_ms"] = rounded(metrics.optimizer_ms);
  if (metrics.mfu) line["mfu"] = *metrics.mfu;
  line["peak_memory_bytes"] = metrics.peak_memory_bytes;
  if (metrics.head_z_loss) line["head_z_loss"] = *metrics.head_z_loss;
  if (metrics.mtp_loss) line["mtp_loss"] = *metrics.mtp_loss;
  if (metrics.max_logit) line["max_logit"] = *metrics.max_logit;
  if (metrics.routing) {
    line["aux_loss"] = metrics.routing->balance;
    line["z_loss"] = metrics.routing->z;
    line["max_load"] = metrics.routing->max_load();
    line["expert_load"] = metrics.routing->load;
  }
  if (metrics.expert_waves) line["expert_waves"] = *metrics.expert_waves;
  if (metrics.validation_pending) line[kPending] = true;
  return with_losses(std::move(line), metrics.validation);
}

}  // namespace

MetricsLog::OptionalLog::OptionalLog(std::filesystem::path file, int64_t step) : path(std::move(file)) {
  if (std::filesystem::exists(path)) log.emplace(path, step);
}

void MetricsLog::OptionalLog::write(int64_t step, std::string line) {
  if (!log) log.emplace(path, 0);
  log->write(step, std::move(line));
}

MetricsLog::MetricsLog(const RunFolder& folder, int64_t step)
    : steps_(folder.metrics_path(), step),
      params_(folder.param_metrics_path(), step),
      diagnostics_(folder.diagnostics_path(), step),
      events_(folder.metrics_path(), step, folder.diagnostics_path()) {
  if (steps_.tail().step < step) {
    warn(fmt::format("{} lacks steps {} to {}", folder.metrics_path().string(), steps_.tail().step + 1, step));
  }
}

void MetricsLog::write(const StepMetrics& metrics) {
  steps_.write(metrics.step, text_of(step_line(metrics)));
  events_.write(metrics.step, steps_.tail().text);
  if (metrics.diagnostics) {
    const std::string text = text_of(diagnostics_line(metrics.step, metrics.tokens, *metrics.diagnostics));
    diagnostics_.write(metrics.step, text);
    events_.write(metrics.step, diagnostics_as_scalars(text));
  }
  if (metrics.update.params.empty()) return;
  LogLine line = {{"step", metrics.step}};
  for (const ParamMetrics& param : metrics.update.params) line["params"][param.name] = param.values;
  params_.write(metrics.step, text_of(line));
}

std::function<void()> MetricsLog::sync_call() const {
  return [this, params = params_.if_open(), diagnostics = diagnostics_.if_open()] {
    steps_.sync();
    if (params != nullptr) params->sync();
    if (diagnostics != nullptr) diagnostics->sync();
  };
}

bool MetricsLog::awaits_validation(const RunFolder& folder, int64_t step, bool is_last) {
  const StepLog::Tail tail = StepLog::find_tail(folder.metrics_path(), step);
  const LogLine line = parse_log_line(tail.text);
  if (tail.step != step || line.empty()) return false;
  return line.contains(kPending) || (is_last && !line.contains("val_loss"));
}

void MetricsLog::complete_validation(const ValidationLosses& losses) {
  const int64_t step = steps_.tail().step;
  LogLine line = parse_log_line(steps_.tail().text);
  line.erase(kPending);
  steps_.write(step, text_of(with_losses(std::move(line), losses)));
  steps_.sync();
  events_.write(step, text_of(with_losses({}, losses)));
}

}  // namespace lathe
