#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "optim/modifiers/modifiers.h"
#include "optim/state/slot.h"
#include "runtime/config/section.h"
#include "runtime/registry.h"

namespace lathe {

class Rule;

// A rule with its keys filled in. Those that follow a schedule have their values for `step`.
struct RuleConfig {
  std::string name;
  double lr = 0;
  double weight_decay = 0;
  std::shared_ptr<const Rule> rule{};
  int64_t step = 1;

  std::map<std::string, int64_t> schedule_ends{};  // for each scheduled key, the step at which it stops moving
  std::function<std::unique_ptr<Rule>()> make{};
  ConfigNode keys{};   // those that were given, to be read again
  std::string path{};  // "optimizer" or "optimizer.fallback"

  RuleTraits traits{};
  Modifiers modifiers{};            // all but hyperball, which goes by role
  std::vector<RuleConfig> graft{};  // one or none

  // Replaces weight_decay, the rule and its graft by those of step t. It does nothing unless a schedule has moved.
  void set_step(int64_t t);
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
  std::optional<RuleConfig> fallback;  // absent when no parameter could go to one
  std::vector<Role> fallback_roles;
  bool matrices_only = false;  // vectors go to the fallback too, whatever their role
  std::vector<Role> no_decay_roles;
  std::vector<ParamGroup> groups;
  StateTypes state_types;
  std::vector<Role> hyperball_roles;
  std::shared_ptr<const Rule> weight_ema;  // null if it is off
  double weight_ema_decay = 0;
  double qk_clip = 0;  // 0: off
  double qk_clip_alpha = 0.5;

  // Moves both rules to step t.
  void set_step(int64_t t);
};

// Reads and checks an `optimizer` section. A schedule may give its length as a fraction only if `run_steps` is known.
OptimizerConfig read_optimizer_config(Section& keys, int64_t run_steps = 0);

// The same from YAML text, such as "{name: muon, lr: 0.02}".
OptimizerConfig parse_optimizer_config(const std::string& yaml);

}  // namespace lathe
