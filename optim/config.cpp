#include "optim/config.h"

#include <fmt/core.h>

#include <algorithm>

#include "optim/key_schedule.h"
#include "optim/modifiers/weight_ema.h"
#include "optim/rule.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

// For learning rates and weight decays.
constexpr Range kFitsFp32{0, 1e30, true, true};

const RuleInfo& read_name(Section& keys) {
  std::vector<std::string> names;
  std::vector<const RuleInfo*> rules;
  for (const RuleInfo& rule : rule_catalog()) {
    for (const std::string& name : {rule.name, rule.alias}) {
      if (name.empty()) continue;
      names.push_back(name);
      rules.push_back(&rule);
    }
  }
  auto index = static_cast<size_t>(std::find(names.begin(), names.end(), "adamw") - names.begin());
  keys.read_choice("name", index, names);
  return *rules[index];
}

// Reads weight_decay, and a new rule's own keys, as they are at config.step.
void read_scheduled_keys(Section& keys, RuleConfig& config, int64_t run_steps) {
  keys.read_mapping_as_number = [&](const std::string& key, Range range) {
    const KeySchedule schedule = read_key_schedule(keys, key, range, run_steps);
    config.schedule_ends[key] = schedule.steps;
    return schedule.at(config.step);
  };
  keys.read("weight_decay", config.weight_decay, kFitsFp32);
  std::unique_ptr<Rule> rule = config.make();
  rule->read_keys(keys);
  config.rule = std::move(rule);
  keys.read_mapping_as_number = nullptr;
}

// Returns the keys in force at that step.
ConfigNode read_again(RuleConfig& config, int64_t step) {
  Section keys(config.keys, config.path);
  config.step = step;
  read_scheduled_keys(keys, config, 0);
  return keys.resolved();
}

// A fallback has a `parent`, whose learning rate and weight decay it inherits.
RuleConfig read_rule(Section& keys, const RuleInfo& info, const RuleConfig* parent, int64_t run_steps) {
  // Where a rule estimates its own learning rate, `lr` is only a factor on that, and means nothing to another rule.
  const bool inherits_lr = parent != nullptr && !info.traits.estimates_lr && !parent->traits.estimates_lr;
  RuleConfig config{.name = info.name,
                    .lr = inherits_lr ? parent->rule->fallback_lr().value_or(parent->lr) : info.lr,
                    .weight_decay = parent != nullptr ? parent->weight_decay : info.weight_decay,
                    .make = info.make,
                    .path = keys.path_of(""),
                    .traits = info.traits};
  if (has_schedule(keys, "lr")) keys.reject("lr", "follows the `schedule` section; give its peak here, as one number");
  keys.read("lr", config.lr, kFitsFp32);
  read_scheduled_keys(keys, config, run_steps);
  if (parent != nullptr && !keys.has("weight_decay") && parent->schedule_ends.contains("weight_decay")) {
    keys.resolve("weight_decay", *parent->keys.find("weight_decay"));
    config.schedule_ends["weight_decay"] = parent->schedule_ends.at("weight_decay");
  }

  const ConfigNode at_start = config.keys = keys.resolved();
  std::erase_if(config.keys.children, [&](const auto& key) { return !keys.has(key.key) && key.key != "weight_decay"; });
  // Schedules are lines, so keys that fit together where each line ends do so at every step.
  for (const auto& [scheduled, end] : config.schedule_ends) {
    RuleConfig later = config;
    for (const ConfigNode& key : read_again(later, end).children) {
      // A default that follows a scheduled key, as SOAP's shampoo_beta does, must not be recorded as a constant.
      const ConfigNode* first = at_start.find(key.key);
      if (first != nullptr && first->text != key.text) keys.resolve(key.key, {});
    }
  }
  return config;
}

std::vector<Role> read_roles(Section& keys, const std::string& key, const std::vector<Role>& defaults) {
  std::vector<size_t> indices(defaults.size());
  std::transform(defaults.begin(), defaults.end(), indices.begin(),
                 [](Role role) { return static_cast<size_t>(role); });
  keys.read_choices(key, indices, role_names());
  std::vector<Role> roles(indices.size());
  std::transform(indices.begin(), indices.end(), roles.begin(), [](size_t index) { return static_cast<Role>(index); });
  return roles;
}

RuleConfig read_graft(Section& keys, int64_t run_steps) {
  const RuleInfo& info = read_name(keys);
  RuleConfig config = read_rule(keys, info, nullptr, run_steps);
  for (const char* key : {"lr", "weight_decay"}) {
    if (keys.has(key))
      keys.reject(key, "has no effect, since a graft gives only the length of its direction; remove it");
    keys.resolve(key, {});
  }
  if (info.traits.tracks_its_path) {
    keys.reject("name", fmt::format("= {} must take its own steps, so it cannot be a graft; use a rule such as adamw",
                                    info.name));
  }
  if (config.rule->hessian_interval() > 0) {
    keys.reject("name", fmt::format("= {} needs a Hessian pass, which a graft does not get; use a rule such as adamw",
                                    info.name));
  }
  keys.finish(fmt::format("for {} as a graft", info.name));
  return config;
}

// A modifier that is left as the rule has it resolves to null, so that only those in use are listed as its keys.
void read_switch(Section& keys, const std::string& key, bool& value) {
  const bool usual = value;
  keys.read(key, value);
  if (value == usual) keys.resolve(key, {});
}

void read_modifiers(Section& keys, RuleConfig& rule, int64_t run_steps) {
  Modifiers& modifiers = rule.modifiers;
  modifiers.graft = keys.has("graft");
  if (modifiers.graft && rule.traits.tracks_its_path) {
    keys.reject("graft", fmt::format("would change steps that {} keeps its own account of; remove it", rule.name));
  }
  if (modifiers.graft) {
    rule.graft.push_back(read_graft(keys.child("graft"), run_steps));
  } else {
    keys.resolve("graft", {});
  }

  modifiers.cautious_mask = rule.traits.always_masks;
  read_switch(keys, "cautious_mask", modifiers.cautious_mask);
  if (rule.traits.always_masks && !modifiers.cautious_mask) {
    keys.reject("cautious_mask", fmt::format("is part of {}; remove the key, or use a rule such as adamw", rule.name));
  }
  if (modifiers.cautious_mask) keys.read("guards", modifiers.guards);

  read_switch(keys, "cautious_decay", modifiers.cautious_decay);
  if (modifiers.cautious_decay && rule.traits.decays_in_direction) {
    keys.reject("cautious_decay",
                fmt::format("cannot act under {}, whose direction includes the decay; remove it", rule.name));
  }
}

void read_qk_clip(Section& keys, OptimizerConfig& config) {
  keys.read("qk_clip", config.qk_clip, kFitsFp32);
  keys.read("qk_clip_alpha", config.qk_clip_alpha, between(0, 1));
  if (config.qk_clip > 0) return;
  if (keys.has("qk_clip_alpha")) keys.reject("qk_clip_alpha", "has no effect without qk_clip; remove it, or set that");
  for (const char* key : {"qk_clip", "qk_clip_alpha"}) keys.resolve(key, {});
}

void read_weight_ema(Section& keys, OptimizerConfig& config) {
  double& decay = config.weight_ema_decay;
  keys.read("weight_ema", decay, kDecayRate);
  if (decay == 0) return keys.resolve("weight_ema", {});
  for (const RuleConfig* rule : {&config.main, config.fallback ? &*config.fallback : nullptr}) {
    if (rule == nullptr || !rule->rule->evaluation()) continue;
    keys.reject("weight_ema", fmt::format("would replace the average that {} is evaluated on; remove it", rule->name));
  }
  config.weight_ema = make_weight_ema(decay);
}

RuleConfig read_fallback(Section& keys, const RuleConfig& parent, int64_t run_steps) {
  const RuleInfo& info = read_name(keys);
  if (info.has_fallback()) {
    keys.reject("name", fmt::format("= {} needs a fallback of its own, so it cannot be one; use a rule such as adamw",
                                    info.name));
  }
  RuleConfig config = read_rule(keys, info, &parent, run_steps);
  read_modifiers(keys, config, run_steps);
  keys.finish(fmt::format("for {} as a fallback", info.name));
  return config;
}

StateTypes read_state_types(Section& keys) {
  const std::vector<std::string> names{"fp32", "bf16", "int8"};
  StateTypes types;
  const ConfigNode* given = keys.given("state_dtype");
  if (given == nullptr || given->kind != ConfigNode::Kind::mapping) {
    keys.read_enum("state_dtype", types.all, names);
    return types;
  }
  Section& slots = keys.child("state_dtype");
  for (const char* slot : {"m", "v", "g_prev", "P"}) slots.read_enum(slot, types.by_slot[slot], names);
  slots.finish();
  return types;
}

ParamGroup read_group(Section& keys) {
  ParamGroup group;
  const std::string origin = keys.resolved().origin;
  group.where = (origin.empty() ? "" : origin + ": ") + keys.path_of("");
  keys.read("match", group.patterns);
  group.roles = read_roles(keys, "roles", {});
  keys.read("lr_scale", group.lr_scale, kFitsFp32);
  keys.read("weight_decay", group.weight_decay, kFitsFp32);
  keys.read("freeze", group.freeze);
  keys.finish();

  if (group.patterns.empty() && group.roles.empty()) keys.reject("", "selects nothing; give `match`, `roles` or both");
  const bool adjusts = group.lr_scale || group.weight_decay;
  if (!adjusts && !group.freeze) keys.reject("", "changes nothing; give lr_scale, weight_decay or freeze: true");
  if (adjusts && group.freeze) keys.reject("freeze", "leaves lr_scale and weight_decay without effect; remove them");
  return group;
}

}  // namespace

void RuleConfig::set_step(int64_t t) {
  int64_t last_change = 1;
  for (const auto& [key, end] : schedule_ends) last_change = std::max(last_change, std::min(t, end));
  if (last_change != step) read_again(*this, last_change);
  for (RuleConfig& grafted : graft) grafted.set_step(t);
}

void OptimizerConfig::set_step(int64_t t) {
  main.set_step(t);
  if (fallback) fallback->set_step(t);
}

OptimizerConfig read_optimizer_config(Section& keys, int64_t run_steps) {
  OptimizerConfig config;
  const RuleInfo& info = read_name(keys);
  config.main = read_rule(keys, info, nullptr, run_steps);
  config.matrices_only = info.matrices_only;
  config.no_decay_roles = read_roles(keys, "no_decay_roles", {Role::norm, Role::bias});
  config.fallback_roles = read_roles(keys, "fallback_roles", info.fallback_roles);
  const bool uses_fallback = info.matrices_only || !config.fallback_roles.empty();
  if (uses_fallback) {
    config.fallback = read_fallback(keys.child("fallback"), config.main, run_steps);
  } else {
    keys.resolve("fallback", {});
  }
  config.state_types = read_state_types(keys);
  for (Section* group : keys.children("groups")) config.groups.push_back(read_group(*group));
  read_modifiers(keys, config.main, run_steps);
  config.hyperball_roles = read_roles(keys, "hyperball_roles", {});
  read_qk_clip(keys, config);
  read_weight_ema(keys, config);
  keys.finish("for " + info.name);

  if (!uses_fallback && keys.has("fallback")) {
    keys.reject("fallback",
                fmt::format("would update nothing, since {} takes every parameter; set {}, or remove it with {}=null",
                            info.name, keys.path_of("fallback_roles"), keys.path_of("fallback")));
  }
  return config;
}

OptimizerConfig parse_optimizer_config(const std::string& yaml) {
  Section keys(parse_yaml(yaml, "optimizer settings"), "optimizer");
  return read_optimizer_config(keys);
}

}  // namespace lathe
