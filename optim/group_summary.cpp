// The lines in which `train` says which rule updates what.
#include <fmt/core.h>

#include <algorithm>

#include "optim/groups.h"
#include "optim/rule.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

// Totals by label, in order of first appearance.
template <class Value>
Value& entry(std::vector<std::pair<std::string, Value>>& totals, const std::string& label) {
  const auto found =
      std::find_if(totals.begin(), totals.end(), [&](const auto& total) { return total.first == label; });
  return found != totals.end() ? found->second : totals.emplace_back(label, Value{}).second;
}

struct Members {
  int64_t tensors = 0;
  int64_t elements = 0;
  std::vector<std::string> roles;
};

// " (x 1/8)", or nothing for a factor of 1.
std::string note_of(double factor) {
  if (factor == 1) return "";
  return factor < 1 ? fmt::format(" (x 1/{:.4g})", 1 / factor) : fmt::format(" (x {:.4g})", factor);
}

std::string label_of(const ParamSettings& settings) {
  const bool moves = settings.uses_rule_decay && settings.rule->schedule_ends.contains("weight_decay");
  std::string label = fmt::format("lr {:g}{}, weight decay {:g}{}{}", settings.lr, note_of(settings.transfer.lr),
                                  settings.weight_decay, moves ? " at first" : "",
                                  moves || settings.weight_decay > 0 ? note_of(1 / settings.transfer.lr) : "");
  if (settings.transfer.eps != 1) label += ", eps" + note_of(settings.transfer.eps);
  for (const RuleConfig& graft : settings.rule->graft) label += ", graft " + graft.name;
  if (settings.modifiers.cautious_mask) label += ", cautious_mask";
  if (settings.modifiers.cautious_decay) label += ", cautious_decay";
  if (settings.modifiers.hyperball) label += ", hyperball";
  return label + ": ";
}

// The lines for one rule, or for the frozen parameters if `rule` is null.
std::string describe_rule(const std::string& title, const RuleConfig* rule, const OptimizerConfig& config,
                          const Registry& registry, const std::vector<ParamSettings>& all) {
  std::vector<std::pair<std::string, Members>> settings;
  std::vector<std::pair<std::string, int64_t>> slots;
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].rule != rule) continue;
    const ParamInfo& param = registry.params()[i];
    Members& members = entry(settings, rule == nullptr ? "" : label_of(all[i]));
    ++members.tensors;
    members.elements += param.numel();
    if (std::count(members.roles.begin(), members.roles.end(), name_of(param.role)) == 0) {
      members.roles.push_back(name_of(param.role));
    }
    for (const SlotSpec& slot : all[i].slots) {
      const StateType type = config.state_types.of(slot);
      entry(slots, slot.name + " " + name_of(type)) += param.units() * slot_bytes(slot, type);
    }
  }
  if (settings.empty()) return rule == nullptr ? "" : title + ": no parameters\n";

  std::string text = title + "\n";
  for (const auto& [label, members] : settings) {
    text += fmt::format("  {}{} parameters in {} tensor{} ({})\n", label, format_count(members.elements),
                        members.tensors, members.tensors == 1 ? "" : "s", join_words(members.roles, "and"));
  }
  std::string state;
  for (const auto& [label, bytes] : slots)
    state += fmt::format("{}{} {}", state.empty() ? "" : ", ", label, format_bytes(bytes));
  return text + "  state: " + (state.empty() ? "none" : state) + "\n";
}

std::string describe_growth(const Registry& registry) {
  Growth model;
  for (const ParamInfo& param : registry.params()) {
    if (model.depth == 1) model = param.growth;  // only the blocks have a depth
  }
  if (model == Growth{}) return "";
  return fmt::format(
      "transfer to {:g} times the base's width and {:g} times its depth; the values above include the factors (x)\n",
      model.width, model.depth);
}

}  // namespace

std::string describe_groups(const OptimizerConfig& config, const Registry& registry) {
  const std::vector<ParamSettings> all = param_settings(config, registry);
  std::string text = describe_rule(config.main.name, &config.main, config, registry, all);
  if (config.fallback)
    text += describe_rule(config.fallback->name + " (fallback)", &*config.fallback, config, registry, all);
  return text + describe_rule("frozen", nullptr, config, registry, all) + describe_growth(registry);
}

}  // namespace lathe
