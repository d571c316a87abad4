#include "apps/train/log/metrics.h"

#include <fmt/ranges.h>

#include <cmath>
#include <string_view>

#include "runtime/base/log.h"

namespace lathe {
namespace {

constexpr std::string_view kPendingEnd = R"(,"val_pending":true})";

std::string field(std::string_view key, double value) { return fmt::format(R"(,"{}":{})", key, json_number(value)); }

// Digits beyond these would be noise.
double measured(double value) { return std::round(value * 1e4) / 1e4; }

std::string routing_fields(const StepSummary& routing) {
  std::string load;
  for (const std::vector<int64_t>& layer : routing.load) load += fmt::format(",[{}]", fmt::join(layer, ","));
  return field("aux_loss", routing.balance) + field("z_loss", routing.z) + field("max_load", routing.max_load()) +
         fmt::format(R"(,"expert_load":[{}])", load.substr(1));
}

std::string step_line(const StepMetrics& metrics) {
  std::string line = fmt::format(R"({{"step":{},"tokens":{},"epoch":{})", metrics.step, metrics.tokens, metrics.epoch);
  line += field("loss", metrics.loss) + field("lr", metrics.lr);
  line += field("grad_norm", metrics.update.grad_norm) + field("clip_factor", metrics.update.clip_factor);
  if (metrics.update.skipped) line += R"(,"skipped":true)";
  line += field("tokens_per_s", measured(metrics.tokens_per_s)) + field("step_ms", measured(metrics.step_ms));
  line += field("optimizer_ms", measured(metrics.optimizer_ms));
  if (metrics.mfu) line += field("mfu", *metrics.mfu);
  line += fmt::format(R"(,"peak_memory_bytes":{})", metrics.peak_memory_bytes);
  if (metrics.routing) line += routing_fields(*metrics.routing);
  return line.append(json_fields(metrics.validation)).append(metrics.validation_pending ? kPendingEnd : "}");
}

std::string params_line(const StepMetrics& metrics) {
  std::string params;
  for (const ParamMetrics& param : metrics.update.params) {
    std::string values;
    for (const auto& [name, value] : param.values) values += field(name, value);
    params += fmt::format(R"(,"{}":{{{}}})", param.name, values.erase(0, 1));
  }
  return fmt::format(R"({{"step":{},"params":{{{}}}}})", metrics.step, params.erase(0, 1));
}

}  // namespace

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

std::string json_fields(const ValidationLosses& losses) {
  std::string fields;
  for (const auto& [name, loss] : losses) fields += field(name, loss);
  return fields;
}

MetricsLog::MetricsLog(const RunFolder& folder, int64_t step)
    : params_path_(folder.param_metrics_path()),
      steps_(folder.metrics_path(), step),
      events_(folder.metrics_path(), step) {
  if (std::filesystem::exists(params_path_)) params_.emplace(params_path_, step);
  if (steps_.tail().step < step) {
    warn(fmt::format("{} lacks steps {} to {}", folder.metrics_path().string(), steps_.tail().step + 1, step));
  }
}

void MetricsLog::write(const StepMetrics& metrics) {
  steps_.write(metrics.step, step_line(metrics));
  events_.write(metrics.step, steps_.tail().text);
  if (metrics.update.params.empty()) return;
  if (!params_) params_.emplace(params_path_, 0);
  params_->write(metrics.step, params_line(metrics));
}

void MetricsLog::sync() const {
  steps_.sync();
  if (params_) params_->sync();
}

bool MetricsLog::awaits_validation(const RunFolder& folder, int64_t step, bool is_last) {
  const StepLog::Tail tail = StepLog::find_tail(folder.metrics_path(), step);
  if (tail.step != step || !tail.text.ends_with('}')) return false;
  return tail.text.ends_with(kPendingEnd) || (is_last && tail.text.find(R"("val_loss")") == std::string::npos);
}

void MetricsLog::complete_validation(const ValidationLosses& losses) {
  const StepLog::Tail& tail = steps_.tail();
  const size_t ending = tail.text.ends_with(kPendingEnd) ? kPendingEnd.size() : 1;
  steps_.write(tail.step, tail.text.substr(0, tail.text.size() - ending) + json_fields(losses) + "}");
  steps_.sync();
  events_.write(tail.step, json_fields(losses));
}

}  // namespace lathe
