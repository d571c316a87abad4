// Which rule updates which parameter, at what rate and with what state. A pure function of the configuration and the
// registry: nothing is allocated.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "optim/config.h"
#include "runtime/registry.h"

namespace lathe {

struct Route {
  const RuleConfig* rule = nullptr;  // into the OptimizerConfig; nullptr if the parameter is frozen
  const Rule* part = nullptr;        // of that rule: Rule::part_for
  double lr = 0;                     // at the schedule's peak
  double weight_decay = 0;
  std::vector<SlotSpec> slots;
  int64_t state_bytes = 0;
};

// One route per parameter, in the registry's order. Throws InputError for a group that matches nothing.
std::vector<Route> route_parameters(const OptimizerConfig& config, const Registry& registry);

// The bytes of all optimizer state.
int64_t state_bytes(const OptimizerConfig& config, const Registry& registry);

// The entries of state_dtype that ask for a narrow type and get no slot stored in it, as "state_dtype.v".
std::vector<std::string> idle_state_types(const OptimizerConfig& config, const Registry& registry);

// Lines for people: each rule's parameters, rate and decay, and each slot's real type and bytes.
std::string describe_routing(const OptimizerConfig& config, const Registry& registry);

}  // namespace lathe
