#include "apps/bench/step_profile.h"

#include <algorithm>
#include <map>

namespace lathe {
namespace {

// These spans only contain ops. Their own time is the cost of going from one op to the next.
bool holds_ops(std::string_view name) {
  return name == "step" || name == "forward" || name == "backward" || name == "block";
}

std::string row_name(const SpanName& span) {
  if (holds_ops(span.name)) return "between ops";
  return std::string(span.name) + (span.backward ? " backward" : "");
}

}  // namespace

std::vector<std::string> op_of_each(const std::vector<SpanEvent>& events) {
  std::vector<std::string> names;
  names.reserve(events.size());
  for (const SpanEvent& event : events) {
    const bool is_inside_optimizer = event.parent >= 0 && names[event.parent] == "optimizer";
    names.push_back(is_inside_optimizer ? "optimizer" : row_name(event.name));
  }
  return names;
}

std::vector<OpCost> costs_by_op(const std::vector<SpanEvent>& events, int64_t steps) {
  const std::vector<std::string> names = op_of_each(events);
  std::map<std::string, OpCost> by_name;
  for (size_t i = 0; i < events.size(); ++i) {
    const SpanEvent& event = events[i];
    OpCost* const outer = event.parent >= 0 ? &by_name[names[event.parent]] : nullptr;
    const bool is_inside_optimizer = outer != nullptr && outer->name == "optimizer";
    OpCost& op = by_name[names[i]];
    op.name = names[i];
    if (!is_inside_optimizer && !holds_ops(event.name.name)) op.calls += 1;
    op.flops += event.flops;
    op.bytes += event.bytes;
    op.seconds += event.end - event.start;
    if (outer != nullptr) outer->seconds -= event.end - event.start;
  }
  std::vector<OpCost> ops;
  ops.reserve(by_name.size());
  for (auto& [name, op] : by_name) {
    for (double* total : {&op.calls, &op.seconds, &op.flops, &op.bytes}) *total /= static_cast<double>(steps);
    ops.push_back(op);
  }
  return ops;
}

void set_floor(OpCost& op, Ceilings& ceilings) {
  if (op.calls == 0) return;
  const double multiplying = op.flops / ceilings.matmul_speed();
  const double moving = op.bytes > 0 ? op.bytes / ceilings.bandwidth(op.bytes / op.calls) : 0;
  op.floor_seconds = std::max(multiplying, moving);
  op.is_matmul_bound = multiplying > moving;
}

}  // namespace lathe
