#include "apps/sweep/arm.h"

#include <algorithm>
#include <cmath>

#include "apps/terminal.h"
#include "apps/train/config_file.h"
#include "apps/train/run_folder.h"
#include "apps/train/session.h"
#include "dist/checkpoint/manifest.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

using Kind = ConfigNode::Kind;

constexpr double kMaxGridPoints = 10'000;

// {a: {b: value}} for "a.b".
ConfigNode nest(const std::string& key, ConfigNode value) {
  const size_t dot = key.find('.');
  ConfigNode parent = ConfigNode::mapping();
  parent.origin = value.origin;
  parent.set(key.substr(0, dot), dot == std::string::npos ? std::move(value) : nest(key.substr(dot + 1), value));
  return parent;
}

// The entry at a dotted key, unless it is missing or null.
const ConfigNode* given_at(const ConfigNode& tree, const std::string& key) {
  const size_t dot = key.find('.');
  const ConfigNode* entry = tree.find(key.substr(0, dot));
  if (entry == nullptr || entry->kind == Kind::null) return nullptr;
  return dot == std::string::npos ? entry : given_at(*entry, key.substr(dot + 1));
}

const ConfigNode* given_length(const ConfigNode& tree) {
  const ConfigNode* steps = given_at(tree, "train.steps");
  return steps != nullptr ? steps : given_at(tree, "train.tokens");
}

RunConfig read_trial(ConfigNode tree) {
  tree.set("out", ConfigNode::scalar("trial"));
  return read_run_config(tree);
}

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

// Probes the configuration's checks to learn whether a key must be whole, or below 1.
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

std::vector<int64_t> read_budgets(const ConfigNode& entry, const ConfigNode& layer, const ConfigNode& tree,
                                  const SharedByArms& shared) {
  Section keys(entry, "sweep.arms." + entry.key);
  std::vector<int64_t> budgets = read_whole_numbers(keys, "tokens", kPositive);
  if (budgets.empty()) budgets = shared.budgets;
  std::ranges::sort(budgets);
  // A length on the command line replaces the file's budgets. An arm's length would lose to them, so it is an error.
  const ConfigNode* from_command_line = given_length(shared.command_line);
  const ConfigNode* length = from_command_line != nullptr ? from_command_line : given_length(layer);
  const std::string& origin = keys.has("tokens") ? keys.given("tokens")->origin : shared.budgets_origin;
  if (!budgets.empty() && length != nullptr && (from_command_line == nullptr || from_command_line->origin == origin)) {
    reject("{}: train.{} has no effect beside {}; keep one", length->origin, length->key,
           keys.has("tokens") ? keys.path_of("tokens") : "sweep.tokens");
  }
  if (!budgets.empty() && from_command_line == nullptr) return budgets;

  // The budget uses the base's batch size, so that an arm with another batch size trains on as many tokens.
  ConfigNode at_full_batch = tree;
  if (ConfigNode* section = at_full_batch.find("train")) section->erase("batch_ramp");
  const TrainConfig train = read_trial(at_full_batch).train;
  if (const ConfigNode* tokens = given_at(tree, "train.tokens")) return {std::llround(number_in(*tokens).value())};
  if (given_length(layer) != nullptr) return {train.steps * train.tokens_per_step()};
  const auto shared_number = [&](const std::string& key, double otherwise) {
    const ConfigNode* given = given_at(shared.command_line, key);
    if (given == nullptr) given = given_at(shared.base, key);
    return given != nullptr ? number_in(*given).value_or(otherwise) : otherwise;
  };
  // If the arm overrides the base's batch size, nothing has checked that value yet.
  const double tokens = std::round(shared_number("train.batch_size", TrainConfig().batch_size)) *
                        std::round(shared_number("train.seq_len", TrainConfig().seq_len)) *
                        static_cast<double>(train.steps);
  if (!(tokens >= 1 && tokens < 0x1p53)) {
    reject(
        "the base's train.steps, batch_size and seq_len make a budget of {:g} tokens; correct them, or set "
        "sweep.tokens",
        tokens);
  }
  return {static_cast<int64_t>(tokens)};
}

ConfigNode read_overrides(const ConfigNode& entry) {
  ConfigNode layer = ConfigNode::mapping();
  for (const ConfigNode& change : entry.children) {
    if (is_under(change.key, {"out", "seed", "extends", "sweep"})) {
      reject("{}: an arm cannot set {}, which all arms share; move it to the top level", change.origin, change.key);
    }
    if (change.key != "search" && change.key != "tokens") merge_config(layer, nest(change.key, change));
  }
  return layer;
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

// Branches are comparable only if they start from one checkpoint and end at the same token count.
void check_branch(const RunConfig& config, int64_t tokens) {
  const std::string where = config.where("train.resume_from");
  if (!holds_checkpoint(*config.train.resume_from)) {
    reject("{} must name one checkpoint, so that all trials start alike; add checkpoints/step_N to it", where);
  }
  const RunPosition start = read_manifest(*config.train.resume_from).position;
  if (start.tokens >= tokens) reject("{} has already taken {} tokens; raise the budget", where, start.tokens);
}

void check_optimizer(const RunConfig& config) {
  Weights weights;
  const Transformer model(config.model, weights);
  check_optimizer_fits_model(config, weights.registry());
}

void check_trial(const Arm& arm, const Point& point, int64_t tokens) {
  const RunConfig config = arm.config_at(point, tokens);
  if (config.data.val.empty()) reject("data.val is not given, and trials are ranked by validation loss; set it");
  if (config.train.stop_after || config.train.max_minutes) {
    reject("{} would stop trials before they can be ranked; remove it",
           config.where(config.train.stop_after ? "train.stop_after" : "train.max_minutes"));
  }
  check_optimizer(config);
  if (config.train.resume_from) check_branch(config, tokens);
}

// For a grid, all its points. For descent, each listed value with the other keys at their starting values.
std::vector<Point> listed_points(const SearchSpace& space) {
  std::vector<Point> points = {space.start};
  double grid_points = 1;
  for (size_t axis = 0; axis < space.axes.size(); ++axis) {
    grid_points *= space.axes[axis].listed();
    for (int i = 0; i < space.axes[axis].listed(); ++i) {
      if (i != space.start[axis]) points.emplace_back(space.start)[axis] = i;
    }
  }
  if (space.method != SearchMethod::grid) return points;
  if (grid_points > kMaxGridPoints) {
    reject("its grid has {:.0f} points; keep it within {:.0f}, or use coordinate descent", grid_points, kMaxGridPoints);
  }
  return grid_of(space.axes);
}

Arm assemble_arm(const ConfigNode& entry, const SharedByArms& shared) {
  if (entry.kind != Kind::mapping) {
    reject("{}: an arm is a mapping of overrides; write {{}} for none, and use sweep.only to leave arms out",
           entry.origin);
  }
  const ConfigNode layer = read_overrides(entry);
  Arm arm{entry.key, shared.base, {shared.method, {}, {}, shared.threshold}, {}};
  apply_layer(arm.tree, layer);
  apply_layer(arm.tree, shared.command_line);
  if (!shared.carries_keys) drop_carried_keys(arm.tree);
  arm.budgets = read_budgets(entry, layer, arm.tree, shared);

  const ConfigNode resolved = arm.config_at({}, arm.budgets.back()).resolved;
  for (const ConfigNode& searched : searched_entries(entry, shared)) {
    check_searched_key(searched, shared);
    if (searched.key == "optimizer.name" || searched.key == "optimizer.fallback.name") {
      reject("{}: searching {} would drop the other optimizer keys; make an arm for each rule", searched.origin,
             searched.key);
    }
    const ConfigNode* configured = given_at(arm.tree, searched.key);
    const Axis& axis = arm.space.axes.emplace_back(
        read_axis(searched, configured != nullptr ? configured : given_at(resolved, searched.key), shared));
    const std::optional<int> position = configured != nullptr ? axis.position_of(*configured) : std::nullopt;
    arm.space.start.push_back(position.value_or((axis.listed() - 1) / 2));
  }
  return arm;
}

}  // namespace

std::vector<Setting> Arm::values_at(const Point& point) const {
  std::vector<Setting> values;
  values.reserve(point.size());
  for (size_t i = 0; i < point.size(); ++i) {
    values.push_back({space.axes[i].key(), to_yaml(space.axes[i].at(point[i]).value(), true)});
  }
  return values;
}

ConfigNode Arm::tree_at(const Point& point, int64_t tokens) const {
  ConfigNode layer = nest("train.tokens", ConfigNode::scalar(std::to_string(tokens)));
  for (size_t i = 0; i < point.size(); ++i) {
    merge_config(layer, nest(space.axes[i].key(), space.axes[i].at(point[i]).value()));
  }
  ConfigNode result = tree;
  apply_layer(result, layer);
  return result;
}

RunConfig Arm::config_at(const Point& point, int64_t tokens) const { return read_trial(tree_at(point, tokens)); }

bool Arm::accepts(const Point& point, int64_t tokens) const {
  const ScopedWarningHandler silence([](const std::string& /*message*/) {});
  try {
    check_optimizer(config_at(point, tokens));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

Arm read_arm(const ConfigNode& entry, const SharedByArms& shared) {
  try {
    Arm arm = assemble_arm(entry, shared);
    // Descent skips invalid combinations later, but each listed value must work from the start.
    for (const Point& point : listed_points(arm.space)) {
      for (const int64_t tokens : arm.budgets) check_trial(arm, point, tokens);
    }
    for (size_t i = 0; i < arm.space.axes.size(); ++i) fit_axis_to_key(arm, i);
    return arm;
  } catch (const InputError& error) {
    reject("arm {}: {}", entry.key, error.what());
  }
}

std::vector<int64_t> read_whole_numbers(Section& keys, const std::string& key, Range range) {
  std::vector<std::string> texts;
  keys.read(key, texts);
  if (keys.has(key) && texts.empty()) keys.reject(key, "is empty; give at least one number");
  std::vector<int64_t> numbers;
  for (const std::string& text : texts) {
    ConfigNode item = ConfigNode::mapping();
    item.set(keys.path_of(key), ConfigNode::scalar(text)).origin = keys.given(key)->origin;
    int64_t number = 0;
    Section(item).read(keys.path_of(key), number, range);
    if (std::ranges::count(numbers, number) > 0) keys.reject(key, fmt::format("lists {} twice; keep one", number));
    numbers.push_back(number);
  }
  return numbers;
}

}  // namespace lathe
