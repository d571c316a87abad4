// lathe optim list: each rule's keys and state, found by applying its defaults to a sample model.
#include <algorithm>

#include "apps/commands/commands.h"
#include "apps/terminal.h"
#include "apps/train/default_rates.h"
#include "optim/groups.h"
#include "optim/rule.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

using Words = std::vector<std::string>;

constexpr int64_t kSide = 1024;

// A parameter for each role, in the order of the enum.
Registry sample_model() {
  Registry registry;
  for (size_t i = 0; i < role_names().size(); ++i) {
    const auto role = static_cast<Role>(i);
    const Shape shape = role == Role::norm || role == Role::bias ? Shape{kSide} : Shape{kSide, kSide};
    registry.add_buffer(Registry::kResidentBlock, {{.name = name_of(role), .shape = shape, .role = role}});
  }
  return registry;
}

// The items after a label, with commas between them, over as many lines as they need.
void print_field(const std::string& label, const Words& items) {
  constexpr size_t kWidth = 100;
  std::string line = fmt::format("  {:<12}", label);
  const size_t indent = line.size();
  for (const std::string& item : items) {
    if (terminal_columns() == 0 && line.size() > indent && line.size() + item.size() > kWidth) {
      print_line(line);
      line.assign(indent, ' ');
    }
    line += " " + item + (&item == &items.back() ? "" : ",");
  }
  print_line(line);
}

Words keys_with_defaults(const ConfigNode& resolved) {
  Words keys;
  for (const ConfigNode& key : resolved.children) {
    if (key.key == "name" || key.kind == ConfigNode::Kind::null) continue;
    std::string value = to_yaml(key, true);
    if (value.ends_with('\n')) value.pop_back();
    keys.push_back(key.key + ": " + value);
  }
  return keys;
}

// Lists the granularity of an MLP matrix, and then the roles that have another.
Words granularities(const std::vector<ParamSettings>& settings, const Registry& model) {
  const auto granularity = [&](size_t i) { return settings[i].part->granularity(model.params()[i]); };
  const auto mlp = static_cast<size_t>(Role::mlp);
  Words items{name_of(granularity(mlp))};
  for (size_t i = 0; i < settings.size(); ++i) {
    if (settings[i].rule != settings[mlp].rule || granularity(i) == granularity(mlp)) continue;
    items.push_back(fmt::format("{} for {}", name_of(granularity(i)), model.params()[i].name));
  }
  return items;
}

Words bytes_per_parameter(const std::vector<SlotSpec>& slots) {
  Words items;
  for (const StateType type : {StateType::fp32, StateType::bf16, StateType::int8}) {
    const StateTypes types{.all = type, .by_slot = {}};
    int64_t bytes = 0;
    for (const SlotSpec& slot : slots) bytes += slot_bytes(slot, types.of(slot));
    items.push_back(fmt::format("{:.2f} in {}", static_cast<double>(bytes) / (kSide * kSide), name_of(type)));
  }
  return items;
}

void print_rule(const std::string& name, const Registry& model) {
  ConfigNode given = ConfigNode::mapping();
  given.set("name", ConfigNode::scalar(name));
  Section named(given, "optimizer");
  Section keys(with_default_rates(given, read_optimizer_config(named), kListedWidth), "optimizer");
  const OptimizerConfig config = read_optimizer_config(keys);
  const RuleInfo& info = *std::ranges::find(rule_catalog(), config.main.name, &RuleInfo::name);
  const std::vector<ParamSettings> settings = param_settings(config, model);
  const std::vector<SlotSpec>& slots = settings[static_cast<size_t>(Role::mlp)].slots;
  Words state;
  for (const SlotSpec& slot : slots) state.push_back(slot.name + (slot.kind == SlotKind::fp32_only ? " (fp32)" : ""));

  print_line(fmt::format("{}{}: {}", info.name, info.alias.empty() ? "" : " (or " + info.alias + ")", info.summary));
  print_field("keys", keys_with_defaults(keys.resolved()));
  print_field("granularity", granularities(settings, model));
  print_field("state", state);
  print_field("state bytes", bytes_per_parameter(slots));
  print_line("");
}

}  // namespace

void optim_list_command(const OptimListOptions& options) {
  const Registry model = sample_model();
  if (options.rule) {
    print_rule(*options.rule, model);
  } else {
    for (const RuleInfo& info : rule_catalog()) print_rule(info.name, model);
  }
  print_line(
      fmt::format("Learning rates are the defaults up to width {}; most are lower in a wider model.", kListedWidth));
  print_line(fmt::format("State bytes are per parameter of a {0} x {0} matrix, for each state_dtype.", kSide));
  require_output_written();
}

}  // namespace lathe
