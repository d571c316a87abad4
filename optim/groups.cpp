#include "optim/groups.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "optim/rule.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

bool contains(const std::vector<Role>& roles, Role role) {
  return std::find(roles.begin(), roles.end(), role) != roles.end();
}

bool name_matches(const std::string& pattern, const ParamInfo& param) {
  return fnmatch(pattern.c_str(), param.name.c_str(), 0) == 0;
}

bool selects(const ParamGroup& group, const ParamInfo& param) {
  const auto matches = [&](const std::string& pattern) { return name_matches(pattern, param); };
  return (group.roles.empty() || contains(group.roles, param.role)) &&
         (group.patterns.empty() || std::any_of(group.patterns.begin(), group.patterns.end(), matches));
}

void check_selects_something(const ParamGroup& group, const std::vector<ParamInfo>& params) {
  const auto any = [&](const auto& test) { return std::any_of(params.begin(), params.end(), test); };
  for (const std::string& pattern : group.patterns) {
    if (any([&](const ParamInfo& param) { return name_matches(pattern, param); })) continue;
    reject(
        "{}: the pattern \"{}\" matches no parameter; it must match a whole name, such as {} or {}, and * stands for "
        "any text",
        group.where, pattern, params.at(0).name, params[params.size() / 2].name);
  }
  if (!any([&](const ParamInfo& param) { return selects(group, param); })) {
    reject("{}: no parameter of this model has those roles{}; change or remove the group", group.where,
           group.patterns.empty() ? "" : " and one of those names");
  }
}

Route route_of(const OptimizerConfig& config, const ParamInfo& param) {
  const bool falls_back = contains(config.fallback_roles, param.role) || (config.matrices_only && !param.is_matrix());
  Route route;
  route.rule = falls_back ? &config.fallback.value() : &config.main;
  route.lr = route.rule->lr;
  route.weight_decay = contains(config.no_decay_roles, param.role) ? 0 : route.rule->weight_decay;
  for (const ParamGroup& group : config.groups) {
    if (!selects(group, param)) continue;
    if (group.freeze) return {};
    route.lr *= group.lr_scale.value_or(1);
    route.weight_decay = group.weight_decay.value_or(route.weight_decay);
  }
  route.part = &route.rule->rule->part_for(param);
  route.slots = route.part->slots(param);
  for (const SlotSpec& slot : route.slots)
    route.state_bytes += param.units() * slot_bytes(slot, config.state_types.of(slot));
  return route;
}

}  // namespace

std::vector<Route> route_parameters(const OptimizerConfig& config, const Registry& registry) {
  for (const ParamGroup& group : config.groups) check_selects_something(group, registry.params());
  std::vector<Route> routes;
  for (const ParamInfo& param : registry.params()) routes.push_back(route_of(config, param));
  if (std::none_of(routes.begin(), routes.end(), [](const Route& route) { return route.rule != nullptr; })) {
    reject("optimizer.groups leave no parameter to train; freeze fewer");
  }
  return routes;
}

int64_t state_bytes(const OptimizerConfig& config, const Registry& registry) {
  int64_t bytes = 0;
  for (const Route& route : route_parameters(config, registry)) bytes += route.state_bytes;
  return bytes;
}

std::vector<std::string> idle_state_types(const OptimizerConfig& config, const Registry& registry) {
  std::set<std::string> narrow_slots;
  for (const Route& route : route_parameters(config, registry)) {
    for (const SlotSpec& slot : route.slots) {
      if (config.state_types.of(slot) != StateType::fp32) narrow_slots.insert(slot.name);
    }
  }
  std::vector<std::string> idle;
  if (config.state_types.all != StateType::fp32 && narrow_slots.empty()) idle.emplace_back("state_dtype");
  for (const auto& [slot, type] : config.state_types.by_slot) {
    if (type != StateType::fp32 && !narrow_slots.contains(slot)) idle.push_back("state_dtype." + slot);
  }
  return idle;
}

}  // namespace lathe
