// A rule's state for some parameter shards, which it updates together.
#pragma once

#include <vector>

#include "optim/rule.h"
#include "optim/segment.h"
#include "optim/state/storage.h"

namespace lathe {

struct StateSetup {
  Device& device;
  DType compute;  // the type that the model trains in
  StateTypes state_types;
  std::vector<TrainedShard> shards;  // none, if this rank owns nothing of the rule's
  ProcessGroup* peers;               // set if there are sums over units that other ranks may hold parts of
  Modifiers modifiers{};
  const char* slot_prefix = "";
};

struct RuleState : StateSetup {
  // Allocates the rule's slots for the setup's shards, as zeros.
  RuleState(const Rule& rule, StateSetup setup);

  SegmentTable table;
  std::vector<SlotStorage> slots;  // in the order that the rule declared them; none without shards
};

}  // namespace lathe
