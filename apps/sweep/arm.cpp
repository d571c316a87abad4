#include "apps/sweep/arm.h"

#include "apps/sweep/overrides.h"
#include "apps/sweep/space.h"
#include "apps/terminal.h"
#include "apps/train/config_file.h"
#include "apps/train/run_folder.h"
#include "apps/train/session.h"
#include "dist/checkpoint/manifest.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

constexpr double kMaxGridPoints = 10'000;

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

// All but its search space. `shared.base` already has the size's overrides.
Arm assemble_arm(const ConfigNode& entry, const SizeEntry& size, const SharedByArms& shared) {
  if (entry.kind != ConfigNode::Kind::mapping) {
    reject("{}: an arm is a mapping of overrides; write {{}} for none, and use sweep.only to leave arms out",
           entry.origin);
  }
  const ConfigNode layer = read_overrides(entry, "an arm");
  Arm arm{entry.key, size.name, shared.base, {}, {}, shared.carries_keys};
  apply_layer(arm.tree, layer);
  apply_layer(arm.tree, shared.command_line);
  if (!shared.carries_keys) drop_carried_keys(arm.tree);
  Section keys(entry, "sweep.arms." + entry.key);
  arm.budgets = budgets_of(arm, read_budgets(keys, size.budgets), layer, shared);
  return arm;
}

// Descent skips invalid combinations later, but each listed value must work from the start.
void check_arm(const Arm& arm, const SizeEntry& size) {
  for (const Axis& axis : arm.space.axes) {
    if (const ConfigNode* given = given_at(size.layer, axis.key())) {
      reject("{}: {} is searched, so this value would have no effect; remove it from the size", given->origin,
             axis.key());
    }
  }
  for (const Point& point : listed_points(arm.space)) {
    for (const int64_t tokens : arm.budgets) check_trial(arm, point, tokens);
  }
}

ConfigNode with_values(const Arm& arm, const Point& point, int64_t tokens) {
  ConfigNode layer = nest("train.tokens", ConfigNode::scalar(std::to_string(tokens)));
  for (size_t i = 0; i < point.size(); ++i) {
    merge_config(layer, nest(arm.space.axes[i].key(), arm.space.axes[i].at(point[i]).value()));
  }
  ConfigNode tree = arm.tree;
  apply_layer(tree, layer);
  return tree;
}

// Budgets share a trunk only if they warm up alike, so under wsd they all take the smallest one's default. It enters
// the tree, and with that the trial's checksum, only where it changes the run.
void pin_warmup(const Arm& arm, const Point& point, ConfigNode& tree) {
  const ConfigNode* name = given_at(tree, "schedule.name");
  if (name == nullptr || name->text != "wsd") return;
  for (const std::string section : {"schedule", "schedule.fallback"}) {
    const std::string key = section + ".warmup_steps";
    const bool is_given = given_at(tree, key) != nullptr || given_at(tree, section + ".warmup_fraction") != nullptr;
    if (is_given || given_at(tree, section) == nullptr) continue;
    const ConfigNode smallest = arm.resolve(with_values(arm, point, arm.budgets.front())).resolved;
    const ConfigNode own = arm.resolve(tree).resolved;
    const ConfigNode* steps = given_at(smallest, key);
    const ConfigNode* own_steps = given_at(own, key);
    if (steps == nullptr || own_steps == nullptr || steps->text == own_steps->text) continue;
    merge_config(tree, nest(key, *steps));
  }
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
  ConfigNode result = with_values(*this, point, tokens);
  if (tokens > budgets.front()) pin_warmup(*this, point, result);
  return result;
}

RunConfig Arm::resolve(ConfigNode trial) const {
  trial.set("out", ConfigNode::scalar("trial"));
  return read_run_config(trial, carries_keys ? DefaultRates::by_width : DefaultRates::of_rule);
}

bool Arm::accepts(const Point& point, int64_t tokens) const {
  const ScopedWarningHandler silence([](const std::string& /*message*/) {});
  try {
    check_optimizer(config_at(point, tokens));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::string arm_and_size(const std::string& arm, const std::string& size) {
  return size.empty() ? arm : fmt::format("{} ({})", arm, size);
}

std::vector<Arm> read_arm(const ConfigNode& entry, const SharedByArms& shared) {
  std::vector<Arm> arms;
  for (const SizeEntry& size : shared.sizes) {
    try {
      SharedByArms sized = shared;
      apply_layer(sized.base, size.layer);
      Arm arm = assemble_arm(entry, size, sized);
      arm.space = arms.empty() ? read_search_space(arm, entry, sized) : arms.front().space;
      check_arm(arm, size);
      if (arms.empty()) fit_axes_to_keys(arm);
      arms.push_back(std::move(arm));
    } catch (const InputError& error) {
      reject("arm {}: {}", arm_and_size(entry.key, size.name), error.what());
    }
  }
  return arms;
}

}  // namespace lathe
