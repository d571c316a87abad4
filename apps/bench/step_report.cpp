#include "apps/bench/step_report.h"

#include <fmt/core.h>

#include "runtime/base/text.h"
#include "runtime/io/json_string.h"

namespace lathe {
namespace {

constexpr std::string_view kRow = "{:<32}{:>7}{:>10}{:>8}{:>10} {:<7}{:>8}\n";
// Ops with less of the step than this share one row of the table.
constexpr double kLeastShare = 0.001;

void add_to(OpCost& total, const OpCost& op) {
  total.calls += op.calls;
  total.seconds += op.seconds;
  total.flops += op.flops;
  total.floor_seconds += op.floor_seconds;
}

OpCost total_of(const StepReport& report) {
  OpCost total{.name = "step"};
  for (const OpCost& op : report.ops) add_to(total, op);
  return total;
}

const char* bound_of(const OpCost& op) {
  return op.floor_seconds == 0 ? "" : (op.bound_by_products ? "gemm" : "memory");
}

std::string row_of(const OpCost& op, const char* bound, double step_seconds) {
  const auto figure = [](double x) { return fmt::format("{:.2f}", x); };
  const bool has_floor = op.floor_seconds >= 5e-6;  // what shows in two decimals
  return fmt::format(kRow, op.name, op.calls > 0 ? fmt::format("{:.0f}", op.calls) : "", figure(1e3 * op.seconds),
                     fmt::format("{:.1f}%", 100 * op.seconds / step_seconds),
                     has_floor ? figure(1e3 * op.floor_seconds) : "", has_floor ? bound : "",
                     has_floor ? figure(op.seconds / op.floor_seconds) : "");
}

// 0 for a way that did not run.
double rate_of(const cuda::Choice& choice, int way) {
  return choice.seconds[way] > 0 ? choice.flops / choice.seconds[way] : 0;
}

std::string gpu_table(const StepReport& report) {
  constexpr std::string_view kProduct = "\n{:>8}{:>11}  {:<44}{}";
  std::string text;
  if (!report.products.empty()) {
    text = "\n" + fmt::format(kProduct, "TFLOP/s", "first way", "fastest way", "product, as timed when it was chosen");
  }
  for (const cuda::Choice& choice : report.products) {
    const auto tera = [&](int way) { return fmt::format("{:.1f}", rate_of(choice, way) / 1e12); };
    text += fmt::format(kProduct, tera(choice.chosen), tera(0), choice.ways[choice.chosen], choice.work);
  }
  return report.fast_paths.empty() ? text : text + "\n\nfast paths taken: " + join_words(report.fast_paths, "and");
}

std::string gpu_json(const StepReport& report) {
  std::string products;
  for (const cuda::Choice& choice : report.products) {
    products +=
        fmt::format(R"({}{{"name":{},"way":{},"flops_per_s":{:.6g},"first_way_flops_per_s":{:.6g}}})",
                    products.empty() ? "" : ",", json_string(choice.work), json_string(choice.ways[choice.chosen]),
                    rate_of(choice, choice.chosen), rate_of(choice, 0));
  }
  std::string paths;
  for (const std::string& name : report.fast_paths) paths += (paths.empty() ? "" : ",") + json_string(name);
  return fmt::format(R"("products":[{}],"fast_paths":[{}])", products, paths);
}

}  // namespace

std::string table_of(const StepReport& report) {
  const OpCost total = total_of(report);
  std::string text = fmt::format(kRow, "op", "calls", "ms", "share", "floor ms", "bound", "x floor");
  OpCost others{.name = "others"};
  for (const OpCost& op : report.ops) {
    if (op.seconds < kLeastShare * total.seconds) {
      add_to(others, op);
    } else {
      text += row_of(op, bound_of(op), total.seconds);
    }
  }
  if (others.seconds > 0) text += row_of(others, "", total.seconds);
  text += row_of(total, "", total.seconds);

  const double rate = total.flops / total.seconds;
  text += fmt::format("\nmeans of {} steps: {:.0f} tokens/s, and {:.1f} GFLOP/s", report.steps,
                      static_cast<double>(report.tokens_per_step) / total.seconds, rate / 1e9);
  if (const auto peak = report.peak_flops)
    text += fmt::format(", which is {:.0f}% of the peak of {:.1f}", 100 * rate / *peak, *peak / 1e9);
  return text +
         fmt::format(
             "\n{} of activations and scratch at most; {} new blocks of memory and {} page faults in those steps",
             format_bytes(report.activation_bytes), report.system_allocations, report.page_faults) +
         gpu_table(report);
}

std::string json_of(const StepReport& report) {
  std::string ops;
  for (const OpCost& op : report.ops) {
    ops += fmt::format(R"({}{{"name":"{}","calls":{:.6g},"ms":{:.6g},"floor_ms":{:.6g},"bound":"{}",)"
                       R"("flops":{:.12g},"bytes":{:.12g}}})",
                       ops.empty() ? "" : ",", op.name, op.calls, 1e3 * op.seconds, 1e3 * op.floor_seconds,
                       bound_of(op), op.flops, op.bytes);
  }
  const OpCost total = total_of(report);
  return fmt::format(R"({{"steps":{},"step_ms":{:.6g},"floor_ms":{:.6g},"tokens_per_s":{:.6g},"flops":{:.12g},)"
                     R"("product_flops_per_s":{:.6g},"peak_flops_per_s":{},"bytes_per_s":{:.6g},)"
                     R"("activation_bytes":{},"system_allocations":{},"page_faults":{},"ops":[{}],{}}})",
                     report.steps, 1e3 * total.seconds, 1e3 * total.floor_seconds,
                     static_cast<double>(report.tokens_per_step) / total.seconds, total.flops, report.product_rate,
                     report.peak_flops ? fmt::format("{:.6g}", *report.peak_flops) : "null", report.bandwidth,
                     report.activation_bytes, report.system_allocations, report.page_faults, ops, gpu_json(report));
}

}  // namespace lathe
