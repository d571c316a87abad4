#include "apps/sweep/space.h"

#include <algorithm>
#include <cmath>

#include "apps/sweep/overrides.h"
#include "apps/train/config_file.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

using Kind = ConfigNode::Kind;

void check_searched_key(const ConfigNode& entry, const SharedByArms& shared) {
  const std::string& key = entry.key;
  if (is_under(key, {"out", "seed", "train.steps", "train.tokens"})) {
    reject("{}: {} cannot be searched, since the sweep sets it; see sweep.seeds and sweep.tokens", entry.origin, key);
  }
  if (!is_under(key, {"device", "model", "data", "train", "schedule", "optimizer", "dist"})) {
    reject("{}: {} cannot be searched; write a key from the top, as in optimizer.lr or optimizer.fallback.lr",
           entry.origin, key);
  }
  if (given_at(shared.command_line, key) != nullptr) {
    reject("command line: {} is searched at {}, so this value would have no effect; change the search instead", key,
           entry.origin);
  }
  if (key == "optimizer.name" || key == "optimizer.fallback.name") {
    reject("{}: searching {} would drop the other optimizer keys; make an arm for each rule", entry.origin, key);
  }
}

// A list of values, {values: [...], extensions: N} or {factor: F, extensions: N}.
Axis read_axis(const ConfigNode& entry, const ConfigNode* configured, const SharedByArms& shared) {
  ConfigNode full_form = entry.kind == Kind::mapping ? entry : nest("values", entry);
  const ConfigNode values = full_form.find("values") != nullptr ? *full_form.find("values") : ConfigNode{};
  full_form.erase("values");
  Section keys(full_form, "search." + entry.key);
  std::vector<std::string> declared;
  std::optional<double> factor;
  int64_t extensions = shared.extensions;
  keys.read("values", declared);  // so that a misspelling suggests it; Section cannot read nested values
  keys.read("factor", factor, {1, 1000, false, true});
  keys.read("extensions", extensions, kExtensions);
  keys.finish();
  for (const char* key : {"factor", "extensions"}) {
    if (shared.method == SearchMethod::grid && keys.has(key)) {
      keys.reject(key, "is for coordinate descent; for a grid, list the values");
    }
  }

  if (factor) {
    if (values.kind != Kind::null) keys.reject("factor", "and `values` both say what to try; give only one");
    if (configured == nullptr || number_in(*configured).value_or(0) <= 0) {
      keys.reject("factor", "needs a positive number to start from; set that key in the arm, or list the values");
    }
    return Axis::around(entry.key, *configured, *factor, static_cast<int>(extensions));
  }
  if (values.kind != Kind::list || values.children.empty()) {
    keys.reject("", "must be a list of values, as in [1e-3, 3e-3], or a factor, as in {factor: 2}");
  }
  Axis axis(entry.key, values.children, static_cast<int>(extensions));
  for (int i = 0; i < axis.listed(); ++i) {
    if (axis.position_of(*axis.at(i)) == i) continue;
    keys.reject("", fmt::format("lists {} twice; keep one", to_yaml(*axis.at(i), true)));
  }
  return axis;
}

void fit_axis_to_key(Arm& arm, size_t index) {
  Axis& axis = arm.space.axes[index];
  if (!axis.is_ordered()) return;
  const auto accepts = [&](double number) {
    Arm probe = arm;
    probe.space.axes[index] = Axis(axis.key(), {ConfigNode::scalar(number_text(number))}, 0);
    Point point = arm.space.start;
    point[index] = 0;
    return probe.accepts(point, arm.budgets.back());
  };
  const double largest = *number_in(*axis.at(axis.listed() - 1));
  if (largest < 1 && !accepts(1)) axis.keep_below_one();
  if (largest == std::round(largest) && !accepts(largest - 0.5) && !accepts(largest + 0.5)) axis.keep_whole();
}

// Keys may be nested, as they are after sweep.search.optimizer.lr=[...] on the command line.
void add_axes(const ConfigNode& group, const std::string& prefix, ConfigNode& axes) {
  for (const ConfigNode& entry : group.children) {
    const bool is_axis = entry.kind != Kind::mapping || entry.children.empty() ||
                         std::ranges::any_of(entry.children, [](const ConfigNode& part) {
                           return is_under(part.key, {"values", "factor", "extensions"});
                         });
    if (is_axis) {
      axes.set(prefix + entry.key, entry);
    } else {
      add_axes(entry, prefix + entry.key + ".", axes);
    }
  }
}

// The arm's own axes replace the shared ones of the same key, and null removes one.
std::vector<ConfigNode> searched_entries(const ConfigNode& entry, const SharedByArms& shared) {
  ConfigNode axes = ConfigNode::mapping();
  add_axes(shared.search, "", axes);
  if (const ConfigNode* own = given_at(entry, "search")) {
    if (own->kind != Kind::mapping) {
      reject("{}: search must map keys to values, as in {{optimizer.lr: [1e-3, 3e-3]}}", own->origin);
    }
    add_axes(*own, "", axes);
  }
  std::erase_if(axes.children, [](const ConfigNode& axis) { return axis.kind == Kind::null; });
  return axes.children;
}

}  // namespace

SearchSpace read_search_space(const Arm& arm, const ConfigNode& entry, const SharedByArms& shared) {
  SearchSpace space{shared.method, {}, {}, shared.method == SearchMethod::grid ? 0 : shared.threshold};
  const ConfigNode resolved = arm.config_at({}, arm.budgets.back()).resolved;
  for (const ConfigNode& searched : searched_entries(entry, shared)) {
    check_searched_key(searched, shared);
    const ConfigNode* configured = given_at(arm.tree, searched.key);
    const Axis& axis = space.axes.emplace_back(
        read_axis(searched, configured != nullptr ? configured : given_at(resolved, searched.key), shared));
    const std::optional<int> position = configured != nullptr ? axis.position_of(*configured) : std::nullopt;
    space.start.push_back(position.value_or((axis.listed() - 1) / 2));
  }
  return space;
}

void fit_axes_to_keys(Arm& arm) {
  for (size_t i = 0; i < arm.space.axes.size(); ++i) fit_axis_to_key(arm, i);
}

}  // namespace lathe
