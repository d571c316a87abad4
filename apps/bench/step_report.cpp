#include "apps/bench/step_report.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "runtime/base/text.h"

namespace lathe {
namespace {

constexpr std::string_view kRow = "{:<32}{:>7}{:>10}{:>8}{:>10} {:<7}{:>8}\n";
// Ops with less of the step than this share one row of the table.
constexpr double kMinShare = 0.001;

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

const char* bound_of(const OpCost& op) { return op.floor_seconds == 0 ? "" : (op.is_matmul_bound ? "gemm" : "memory"); }

std::string row_of(const OpCost& op, const char* bound, double step_seconds) {
  const auto two_decimals = [](double x) { return fmt::format("{:.2f}", x); };
  const bool has_floor = op.floor_seconds >= 5e-6;  // what shows in two decimals
  return fmt::format(kRow, op.name, op.calls > 0 ? fmt::format("{:.0f}", op.calls) : "", two_decimals(1e3 * op.seconds),
                     fmt::format("{:.1f}%", 100 * op.seconds / step_seconds),
                     has_floor ? two_decimals(1e3 * op.floor_seconds) : "", has_floor ? bound : "",
                     has_floor ? two_decimals(op.seconds / op.floor_seconds) : "");
}

// 0 for a way that did not run.
double flops_per_s_of(const cuda::Choice& choice, int way) {
  return choice.seconds[way] > 0 ? choice.flops / choice.seconds[way] : 0;
}

std::string gpu_table(const StepReport& report) {
  constexpr std::string_view kMatmulRow = "\n{:>8}{:>11}  {:<44}{}";
  std::string text;
  if (!report.matmuls.empty()) {
    text = "\n" + fmt::format(kMatmulRow, "TFLOP/s", "first way", "fastest way", "matmul, as timed when it was chosen");
  }
  for (const cuda::Choice& choice : report.matmuls) {
    const auto tera = [&](int way) { return fmt::format("{:.1f}", flops_per_s_of(choice, way) / 1e12); };
    text += fmt::format(kMatmulRow, tera(choice.chosen), tera(0), choice.ways[choice.chosen], choice.work);
  }
  return report.fast_paths.empty() ? text : text + "\n\nfast paths taken: " + join_words(report.fast_paths, "and");
}

}  // namespace

std::string table_of(const StepReport& report) {
  const OpCost total = total_of(report);
  std::string text = fmt::format(kRow, "op", "calls", "ms", "share", "floor ms", "bound", "x floor");
  OpCost others{.name = "others"};
  for (const OpCost& op : report.ops) {
    if (op.seconds < kMinShare * total.seconds) {
      add_to(others, op);
    } else {
      text += row_of(op, bound_of(op), total.seconds);
    }
  }
  if (others.seconds > 0) text += row_of(others, "", total.seconds);
  text += row_of(total, "", total.seconds);

  const double flops_per_s = total.flops / total.seconds;
  text += fmt::format("\nmeans of {} steps: {:.0f} tokens/s, and {:.1f} GFLOP/s", report.steps,
                      static_cast<double>(report.tokens_per_step) / total.seconds, flops_per_s / 1e9);
  if (const auto peak = report.peak_flops)
    text += fmt::format(", which is {:.0f}% of the peak of {:.1f} (MFU {:.0f}%)", 100 * flops_per_s / *peak,
                        *peak / 1e9, 100 * report.model_flops / total.seconds / *peak);
  return text +
         fmt::format("\n{} of activations and scratch at most; {} new allocations and {} page faults in those steps",
                     format_bytes(report.activation_bytes), report.system_allocations, report.page_faults) +
         gpu_table(report);
}

std::string json_of(const StepReport& report) {
  using Json = nlohmann::ordered_json;
  Json ops = Json::array();
  for (const OpCost& op : report.ops) {
    ops.push_back({{"name", op.name},
                   {"calls", op.calls},
                   {"ms", 1e3 * op.seconds},
                   {"floor_ms", 1e3 * op.floor_seconds},
                   {"bound", bound_of(op)},
                   {"flops", op.flops},
                   {"bytes", op.bytes}});
  }
  Json matmuls = Json::array();
  for (const cuda::Choice& choice : report.matmuls) {
    matmuls.push_back({{"name", choice.work},
                       {"way", choice.ways[choice.chosen]},
                       {"flops_per_s", flops_per_s_of(choice, choice.chosen)},
                       {"first_way_flops_per_s", flops_per_s_of(choice, 0)}});
  }
  const OpCost total = total_of(report);
  return Json{{"steps", report.steps},
              {"step_ms", 1e3 * total.seconds},
              {"floor_ms", 1e3 * total.floor_seconds},
              {"tokens_per_s", static_cast<double>(report.tokens_per_step) / total.seconds},
              {"flops", total.flops},
              {"model_flops", report.model_flops},
              {"product_flops_per_s", report.matmul_speed},
              {"peak_flops_per_s", report.peak_flops ? Json(*report.peak_flops) : Json()},
              {"bytes_per_s", report.bandwidth},
              {"activation_bytes", report.activation_bytes},
              {"system_allocations", report.system_allocations},
              {"page_faults", report.page_faults},
              {"ops", ops},
              {"products", matmuls},
              {"fast_paths", report.fast_paths}}
      .dump();
}

}  // namespace lathe
