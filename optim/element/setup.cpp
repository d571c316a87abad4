#include "optim/element/setup.h"

#include <algorithm>

namespace lathe {

std::vector<RuleState> make_element_states(const Rule& rule, const StateSetup& setup, bool fit_in_cache) {
  constexpr int64_t kCachedElements = 1 << 20;
  std::vector<RuleState> states;
  auto next = setup.shards.begin();
  do {  // even without shards, since the other ranks wait for this one's sums
    StateSetup few = setup;
    few.shards.clear();
    for (int64_t elements = 0; next != setup.shards.end(); ++next) {
      elements += next->size();
      if (fit_in_cache && !few.shards.empty() && elements > kCachedElements) break;
      few.shards.push_back(*next);
    }
    // Units lie end to end, so those of odd sizes go last, where they misalign no others.
    std::ranges::stable_partition(few.shards, [](const TrainedShard& one) { return one.info->unit_size() % 4 == 0; });
    states.emplace_back(rule, few);
  } while (next != setup.shards.end());
  return states;
}

ElementPass make_pass(const RuleState& state, const Step& step, size_t element_slots) {
  ElementPass pass{};
  pass.segments = state.table.on_device();
  for (size_t i = 0; i < std::min(element_slots, state.slots.size()); ++i) pass.slots[i] = state.slots[i].view(step);
  pass.scheduled = step.scheduled;
  pass.grad_scale = step.grad_scale;
  pass.weight_noise = step.rounding("weights");
  pass.record_change = step.metrics != nullptr;
  pass.modifiers = state.modifiers;
  pass.targets = step.targets;
  pass.average = step.average;
  return pass;
}

void report_groups(const SegmentTable& table, const Step& step, const char* name, const std::vector<Sums>& sums,
                   const std::function<double(const Group&)>& value) {
  for (const Segment& segment : table.on_host()) {
    if (segment.begin % segment.whole_group_size != 0) continue;  // the rank with the group's start reports it
    for (int64_t i = 0; i < segment.size / segment.group_size; ++i) {
      const Group group{sums[segment.first_group + i], sums.back(), static_cast<double>(segment.whole_group_size)};
      step.metrics->push_back({segment.param, name, value(group)});
    }
  }
}

}  // namespace lathe
