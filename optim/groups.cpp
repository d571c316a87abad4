#include "optim/groups.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "optim/modifiers/hyperball.h"
#include "optim/rule.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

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

void add_modifiers(ParamSettings& settings, const OptimizerConfig& config, const ParamInfo& param) {
  const RuleConfig& rule = *settings.rule;
  settings.modifiers = rule.modifiers;
  for (const RuleConfig& graft : rule.graft) {
    settings.graft = &graft.rule->part_for(param);
    if (settings.graft->granularity(param) != Granularity::element) {
      reject("{}.name = {} is not element-wise, so it cannot be a graft; use a rule such as adamw", graft.path,
             graft.name);
    }
    for (const SlotSpec& slot : settings.graft->slots(param)) {
      settings.slots.push_back({kGraftPrefix + slot.name, slot.kind, slot.shape});
    }
  }
  if (contains(config.hyperball_roles, param.role)) {
    if (rule.traits.tracks_its_path) {
      reject("optimizer.hyperball_roles would change the steps of {}, which {} keeps its own account of; remove {}",
             param.name, rule.name, name_of(param.role));
    }
    if (param.growth != Growth{}) {
      reject(
          "optimizer.hyperball_roles makes a step of {} a share of its norm, for which model.base_dim and "
          "model.base_layers have no factors; remove those keys, or the roles",
          param.name);
    }
    settings.modifiers.hyperball = true;
    settings.weight_decay = 0;
    settings.uses_rule_decay = false;
    settings.slots.push_back(radius_slot());
  }
  settings.evaluation = (config.weight_ema ? config.weight_ema.get() : settings.part)->evaluation();
  if (config.weight_ema) settings.slots.push_back(config.weight_ema->slots(param).at(0));
}

ParamSettings settings_of(const OptimizerConfig& config, const ParamInfo& param) {
  const bool falls_back = contains(config.fallback_roles, param.role) || (config.matrices_only && !param.is_matrix());
  ParamSettings settings;
  settings.rule = falls_back ? &config.fallback.value() : &config.main;
  settings.lr = settings.rule->lr;
  std::optional<double> fixed_decay;
  if (contains(config.no_decay_roles, param.role)) fixed_decay = 0;
  for (const ParamGroup& group : config.groups) {
    if (!selects(group, param)) continue;
    if (group.freeze) return {};
    settings.lr *= group.lr_scale.value_or(1);
    if (group.weight_decay) fixed_decay = group.weight_decay;
  }
  if (settings.rule->traits.estimates_lr && settings.lr != settings.rule->lr) {
    reject(
        "optimizer.groups give {} an lr_scale, but {} finds one learning rate for all its parameters; remove it, or "
        "hand {} to the fallback",
        param.name, settings.rule->name, name_of(param.role));
  }
  settings.transfer = transfer_factors(*settings.rule, param);
  settings.lr *= settings.transfer.lr;
  settings.weight_decay = fixed_decay.value_or(settings.rule->weight_decay) / settings.transfer.lr;
  settings.uses_rule_decay = !fixed_decay;
  settings.part = &settings.rule->rule->part_for(param);
  settings.slots = settings.part->slots(param);
  add_modifiers(settings, config, param);
  for (const SlotSpec& slot : settings.slots) {
    settings.state_bytes += param.units() * slot_bytes(slot, config.state_types.of(slot));
  }
  return settings;
}

// State is allocated and sharded once, so it must be the same where each schedule ends.
// `rule` is `owner` or its graft.
void check_state_stays(const RuleConfig& rule, const RuleConfig& owner, const std::vector<ParamSettings>& all,
                       const Registry& registry) {
  std::vector<std::string> keys;
  keys.reserve(rule.schedule_ends.size());
  for (const auto& [key, end] : rule.schedule_ends) keys.push_back(rule.path + "." + key);
  RuleConfig later = rule;
  for (const auto& [key, end] : rule.schedule_ends) {
    later.set_step(end);
    for (size_t i = 0; i < all.size(); ++i) {
      if (all[i].rule != &owner) continue;
      const ParamInfo& param = registry.params()[i];
      const Rule& first = rule.rule->part_for(param);
      const Rule& part = later.rule->part_for(param);
      if (part.slots(param) == first.slots(param) && part.granularity(param) == first.granularity(param)) continue;
      reject("the schedule of {} changes which state {} keeps for {}; use one value, or ends that need the same state",
             join_words(keys, "or"), rule.name, param.name);
    }
  }
}

void check_rule(const RuleConfig& rule, const std::vector<ParamSettings>& all, const Registry& registry) {
  check_state_stays(rule, rule, all, registry);
  for (const RuleConfig& graft : rule.graft) check_state_stays(graft, rule, all, registry);

  bool decays = false;
  bool has_free_length = false;
  for (const ParamSettings& own : all) {
    if (own.rule != &rule) continue;
    decays = decays || own.weight_decay > 0 || (own.uses_rule_decay && rule.schedule_ends.contains("weight_decay"));
    has_free_length = has_free_length || !own.modifiers.hyperball;
  }
  if (rule.modifiers.cautious_decay && !decays) {
    reject("{0}.cautious_decay has no effect, since {1} decays no parameter; remove it, or set {0}.weight_decay",
           rule.path, rule.name);
  }
  if (rule.modifiers.graft && !has_free_length) {
    reject("{}.graft has no effect, since {} has no parameter outside optimizer.hyperball_roles; remove it", rule.path,
           rule.name);
  }
}

}  // namespace

std::vector<ParamSettings> param_settings(const OptimizerConfig& config, const Registry& registry) {
  for (const ParamGroup& group : config.groups) check_selects_something(group, registry.params());
  std::vector<ParamSettings> all;
  for (const ParamInfo& param : registry.params()) all.push_back(settings_of(config, param));
  if (std::none_of(all.begin(), all.end(), [](const ParamSettings& one) { return one.rule != nullptr; })) {
    reject("optimizer.groups leave no parameter to train; freeze fewer");
  }
  if (!config.hyperball_roles.empty() &&
      std::none_of(all.begin(), all.end(), [](const ParamSettings& one) { return one.modifiers.hyperball; })) {
    reject("optimizer.hyperball_roles: no trained parameter of this model has those roles; change or remove them");
  }
  check_rule(config.main, all, registry);
  if (config.fallback) check_rule(*config.fallback, all, registry);
  return all;
}

int64_t state_bytes(const OptimizerConfig& config, const Registry& registry) {
  int64_t bytes = 0;
  for (const ParamSettings& settings : param_settings(config, registry)) bytes += settings.state_bytes;
  return bytes;
}

std::vector<std::string> idle_state_types(const OptimizerConfig& config, const Registry& registry) {
  std::set<std::string> low_precision;
  for (const ParamSettings& settings : param_settings(config, registry)) {
    for (const SlotSpec& slot : settings.slots) {
      if (config.state_types.of(slot) != StateType::fp32) low_precision.insert(type_key(slot));
    }
  }
  std::vector<std::string> idle;
  if (config.state_types.all != StateType::fp32 && low_precision.empty()) idle.emplace_back("state_dtype");
  for (const auto& [slot, type] : config.state_types.by_slot) {
    if (type != StateType::fp32 && !low_precision.contains(slot)) idle.push_back("state_dtype." + slot);
  }
  return idle;
}

}  // namespace lathe
