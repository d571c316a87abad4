#include "apps/sweep/config.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "apps/sweep/overrides.h"
#include "apps/train/config_file.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// One string is split at spaces. A list keeps its words as they are.
std::vector<std::string> read_launcher(Section& keys) {
  std::vector<std::string> words;
  keys.read("launcher", words);
  if (words.empty() || keys.given("launcher")->kind == ConfigNode::Kind::list) return words;
  if (words[0].find_first_of("\"'\\$") != std::string::npos) {
    keys.reject("launcher", "is not read by a shell; to quote a word, write a list, as in [srun, --comment, my sweep]");
  }
  std::istringstream line(words[0]);
  return {std::istream_iterator<std::string>(line), {}};
}

Placement read_placement(Section& keys) {
  Placement placement;
  keys.read("jobs", placement.jobs, between(1, 4096));
  keys.read("gpus", placement.gpus);
  keys.read("gpus_per_trial", placement.gpus_per_trial, between(1, 1024));
  placement.launcher = read_launcher(keys);
  for (const std::string& gpu : placement.gpus) {
    if (gpu.empty() || gpu.find_first_of(", ") != std::string::npos || std::ranges::count(placement.gpus, gpu) > 1) {
      keys.reject("gpus", "must name each GPU once, as in [0, 1, 2, 3]");
    }
  }
  if (keys.has("gpus") && keys.given("gpus")->kind != ConfigNode::Kind::list) {
    keys.reject("gpus", "must be a list of GPUs and not their number, as in [0, 1, 2, 3]");
  }
  return placement;
}

std::optional<Target> read_target(Section& sweep) {
  Section& keys = sweep.child("target");
  Target target;
  keys.read("loss", target.loss, kPositive);
  keys.read("margin", target.margin, kNonNegative);
  keys.finish();
  if (!sweep.has("target")) return std::nullopt;
  if (!keys.has("loss")) keys.reject("", "needs the loss to reach, as in {loss: 3.28, margin: 0.004}");
  return target;
}

Keeping read_keeping(Section& keys) {
  constexpr const char* kKey = "keep_checkpoints";
  if (!keys.has(kKey) || keys.given(kKey)->text == "winners") {
    std::string winners;
    keys.read(kKey, winners);
    return Keeping::winners;
  }
  try {
    bool keeps_all = false;
    keys.read(kKey, keeps_all);
    return keeps_all ? Keeping::all : Keeping::none;
  } catch (const InputError&) {
    keys.reject(kKey, "must be winners, true or false");
  }
}

void require_no_milestones(const std::vector<Arm>& arms) {
  for (const Arm& arm : arms) {
    const RunConfig run = arm.config_at(arm.space.start, arm.budgets.back());
    if (run.train.keep_every == 0) continue;
    reject("{} has no effect under sweep.keep_checkpoints = false; remove one of them", run.where("train.keep_every"));
  }
}

// A size that is null is left out.
std::vector<SizeEntry> read_sizes(Section& sweep) {
  const Budgets shared = read_budgets(sweep, {});
  sweep.child("sizes");
  if (!sweep.has("sizes")) return {{.name = "", .budgets = shared}};
  std::vector<SizeEntry> sizes;
  for (const ConfigNode& entry : sweep.given("sizes")->children) {
    if (entry.kind == ConfigNode::Kind::null) continue;
    Section keys(entry.kind == ConfigNode::Kind::mapping ? entry : ConfigNode::mapping(), "sweep.sizes." + entry.key);
    if (entry.kind != ConfigNode::Kind::mapping || entry.key.empty()) {
      reject("{}: a size is a name with a mapping of overrides, as in small: {{model.dim: 64}}", entry.origin);
    }
    if (keys.has("search")) keys.reject("search", "cannot differ between sizes; move it to the sweep or to an arm");
    sizes.push_back({entry.key, read_overrides(entry, "a size"), read_budgets(keys, shared)});
    require_no_length(sizes.back().layer, sizes.back().budgets);
  }
  if (sizes.empty()) sweep.reject("sizes", "has no size; add one, as in {small: {model.dim: 64}}, or set it to null");
  return sizes;
}

// Budgets on the command line replace the file's, in whichever way either gives them.
void drop_replaced_budgets(ConfigNode& file, const ConfigNode& command_line) {
  for (const ConfigNode& entry : command_line.children) {
    if (entry.kind == ConfigNode::Kind::null) continue;
    if (entry.key == "tokens") file.erase("tokens_per_parameter");
    if (entry.key == "tokens_per_parameter") file.erase("tokens");
    if (ConfigNode* inner = file.find(entry.key)) drop_replaced_budgets(*inner, entry);
  }
}

// Removes and returns the keys that belong to the sweep and not to its trials.
ConfigNode take_own_keys(ConfigNode& layer) {
  ConfigNode own = ConfigNode::mapping();
  for (const char* key : {"out", "seed", "sweep"}) {
    if (const ConfigNode* entry = layer.find(key)) own.set(key, *entry);
    layer.erase(key);
  }
  return own;
}

}  // namespace

SweepConfig load_sweep_config(const fs::path& path, const std::vector<std::string>& overrides) {
  SharedByArms shared;
  shared.base = load_config_file(path);
  shared.command_line = parse_overrides(overrides);
  const bool overrides_seed = Section(shared.command_line).has("seed");
  ConfigNode own = take_own_keys(shared.base);
  drop_replaced_budgets(own, shared.command_line);
  merge_config(own, take_own_keys(shared.command_line));

  Section top(own);
  if (!top.has("sweep")) {
    reject("{} has no `sweep` section; add one with `arms`, or run it with `lathe train`", path.string());
  }
  SweepConfig config;
  std::string out = ("runs" / path.stem()).string();
  top.read("out", out);
  if (out.empty()) top.reject("out", "is empty; name the folder for this sweep");
  config.out = out;
  config.carries_keys = shared.carries_keys = !holds_sweep(out) || read_sweep_record(out).carries_keys;
  int64_t seed = 1;
  top.read("seed", seed, kNonNegative);

  Section& keys = top.child("sweep");
  config.seeds = read_whole_numbers(keys, "seeds", kNonNegative);
  if (overrides_seed && keys.has("seeds")) top.reject("seed", "has no effect beside sweep.seeds; change those instead");
  if (config.seeds.empty()) config.seeds = {seed};
  shared.sizes = read_sizes(keys);
  for (const SizeEntry& size : shared.sizes) {
    if (!size.name.empty()) config.sizes.push_back(size.name);
  }
  keys.read_enum("method", shared.method, {"coordinate", "grid"});
  keys.read("threshold", shared.threshold, kNonNegative);
  keys.read("extensions", shared.extensions, kExtensions);
  keys.child("search");
  if (keys.has("search")) shared.search = *keys.given("search");
  keys.child("arms");
  std::vector<std::string> only;
  keys.read("only", only);
  config.placement = read_placement(keys);
  config.keep_checkpoints = read_keeping(keys);
  config.target = read_target(keys);
  keys.finish();

  for (const char* key : {"threshold", "extensions"}) {
    if (shared.method == SearchMethod::grid && keys.has(key)) {
      keys.reject(key, "is for coordinate descent, and not for a grid; remove it, or set it to null");
    }
  }
  const std::vector<ConfigNode> arms = keys.has("arms") ? keys.given("arms")->children : std::vector<ConfigNode>();
  std::vector<std::string> names(arms.size());
  std::ranges::transform(arms, names.begin(), &ConfigNode::key);
  if (names.empty()) keys.reject("arms", "has no arm; add one, as in {muon: {optimizer: {name: muon}}}");
  if (keys.has("only") && only.empty()) keys.reject("only", "is empty; name an arm, or set it to null for all");
  for (const std::string& name : only) {
    if (std::ranges::count(names, name) > 0) continue;
    keys.reject("only", fmt::format("names {}, which is not an arm; choose among {}", name, join_words(names, "and")));
  }
  for (const ConfigNode& entry : arms) {
    if (!only.empty() && std::ranges::count(only, entry.key) == 0) continue;
    std::ranges::move(read_arm(entry, shared), std::back_inserter(config.arms));
  }
  if (config.keep_checkpoints == Keeping::none) require_no_milestones(config.arms);
  return config;
}

}  // namespace lathe
