#include "apps/sweep/config.h"

#include <algorithm>
#include <iterator>
#include <sstream>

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
  shared.budgets = read_whole_numbers(keys, "tokens", kPositive);
  if (keys.has("tokens")) shared.budgets_origin = keys.given("tokens")->origin;
  keys.read_enum("method", shared.method, {"coordinate", "grid"});
  keys.read("threshold", shared.threshold, kNonNegative);
  keys.read("extensions", shared.extensions, kExtensions);
  keys.child("search");
  if (keys.has("search")) shared.search = *keys.given("search");
  keys.child("arms");
  std::vector<std::string> only;
  keys.read("only", only);
  config.placement = read_placement(keys);
  keys.read("keep_checkpoints", config.keep_checkpoints);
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
    const Arm& arm = config.arms.emplace_back(read_arm(entry, shared));
    const RunConfig run = arm.config_at(arm.space.start, arm.budgets.back());
    if (run.train.keep_every == 0 || config.keep_checkpoints) continue;
    reject("{} has no effect, since finished trials drop their checkpoints; remove it, or set sweep.keep_checkpoints",
           run.where("train.keep_every"));
  }
  return config;
}

}  // namespace lathe
