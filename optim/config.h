#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "optim/state/slot.h"
#include "runtime/config/section.h"
#include "runtime/registry.h"

namespace lathe {

class Rule;

// A rule with its keys filled in.
struct RuleConfig {
  std::string name;
  double lr = 0;
  double weight_decay = 0;
  std::shared_ptr<const Rule> rule;
};

// Changes for the parameters that match both the name patterns and the roles; an empty list matches all.
struct ParamGroup {
  std::string where;  // "file:line: optimizer.groups[0]", for messages
  std::vector<std::string> patterns;
  std::vector<Role> roles;
  std::optional<double> lr_scale;
  std::optional<double> weight_decay;
  bool freeze = false;
};

struct OptimizerConfig {
  RuleConfig main;
  std::optional<RuleConfig> fallback;  // absent when nothing could be routed to one
  std::vector<Role> fallback_roles;
  bool matrices_only = false;  // vectors go to the fallback too, whatever their role
  std::vector<Role> no_decay_roles;
  std::vector<ParamGroup> groups;
  StateTypes state_types;
};

// Reads and checks an `optimizer` section.
OptimizerConfig read_optimizer_config(Section& keys);

// The same from YAML text, such as "{name: muon, lr: 0.02}".
OptimizerConfig parse_optimizer_config(const std::string& yaml);

}  // namespace lathe
