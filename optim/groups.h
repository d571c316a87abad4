// Parameter groups: which rule updates which parameter, with what learning rate, decay and state. All of it follows
// from the configuration and the registry, and nothing is allocated.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "optim/config.h"
#include "optim/evaluation.h"
#include "optim/modifiers/weight_update.h"
#include "optim/transfer.h"
#include "runtime/registry.h"

namespace lathe {

struct ParamSettings {
  const RuleConfig* rule = nullptr;  // into the OptimizerConfig; nullptr if the parameter is frozen
  const Rule* part = nullptr;        // of that rule: Rule::part_for
  double lr = 0;                     // at the schedule's peak
  double weight_decay = 0;
  bool uses_rule_decay = false;  // so weight_decay follows the rule's schedule, if it has one
  TransferFactors transfer;      // lr, weight_decay and the parts include them
  Modifiers modifiers;
  const Rule* graft = nullptr;  // the part of the graft's rule
  std::optional<Evaluation> evaluation;
  std::vector<SlotSpec> slots;  // the rule's and the modifiers'
  int64_t state_bytes = 0;

  UpdateSettings update() const {
    if (uses_rule_decay) return {static_cast<float>(lr), 0, static_cast<float>(1 / transfer.lr)};
    return {static_cast<float>(lr), static_cast<float>(weight_decay), 0};
  }
};

// For each parameter, in the registry's order. Throws InputError for a group that matches nothing, for a schedule
// that would change the slots, for a modifier or group that cannot act, and for settings that cannot transfer.
std::vector<ParamSettings> param_settings(const OptimizerConfig& config, const Registry& registry);

// The bytes of all optimizer state.
int64_t state_bytes(const OptimizerConfig& config, const Registry& registry);

// The entries of state_dtype that ask for a low-precision type and get no slot stored in it, as "state_dtype.v".
std::vector<std::string> idle_state_types(const OptimizerConfig& config, const Registry& registry);

// Lines for people: each rule's parameters, learning rate and decay, and each slot's real type and bytes.
std::string describe_groups(const OptimizerConfig& config, const Registry& registry);

}  // namespace lathe
