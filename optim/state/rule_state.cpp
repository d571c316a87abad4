#include "optim/state/rule_state.h"

#include <utility>

namespace lathe {

RuleState::RuleState(const Rule& rule, StateSetup setup)
    : StateSetup(std::move(setup)), table(device, shards, [&](const ParamInfo& param) {
        const Granularity granularity = rule.granularity(param);
        return granularity == Granularity::element ? param.unit_size() : group_size(granularity, param);
      }) {
  std::vector<std::vector<SlotSpec>> specs;  // [slot][shard]
  for (const TrainedShard& shard : shards) {
    std::vector<SlotSpec> declared = rule.slots(*shard.info);
    for (SlotSpec& slot : declared) slot.name.insert(0, slot_prefix);
    specs.resize(declared.size());
    for (size_t i = 0; i < declared.size(); ++i) specs[i].push_back(declared[i]);
  }
  for (const std::vector<SlotSpec>& slot : specs) slots.emplace_back(device, state_types.of(slot[0]), shards, slot);
}

}  // namespace lathe
