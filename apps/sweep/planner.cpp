#include "apps/sweep/planner.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "apps/train/config_file.h"
#include "apps/train/run_data.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"
#include "runtime/io/file.h"
#include "runtime/io/sampled_checksum.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// Folder names carry this checksum, so it must never change for a given trial. It covers only the given
// keys, since a later release may add defaults.
std::string checksum_of(const Arm& arm, const ConfigNode& tree, int64_t seed, const std::string& data_checksums) {
  std::vector<std::string> ignored = {"train.threads",          "train.checkpoint_every", "train.keep_last",
                                      "train.peak_flops",       "train.background_saves", "dist.timeout_s",
                                      "train.diagnostics_every"};
  for (const Axis& axis : arm.space.axes) {
    std::erase_if(ignored, [&](const std::string& key) { return is_under(key, {axis.key()}); });
  }
  std::string text = fmt::format("{}\n{}\n{}\n", arm.name, seed, data_checksums);
  for (const auto& [key, value] : flatten_config(tree)) {
    if (value.kind == ConfigNode::Kind::null || is_under(key, ignored)) continue;
    const std::optional<double> number = number_in(value, key);
    text += fmt::format("{}={}\n", key, number ? number_text(*number) : to_yaml(value, true));
  }
  Checksum checksum;
  checksum.update(text.data(), std::ssize(text));
  return checksum.hex();
}

// Covers the weights that a trial starts from: each file's size, and evenly spaced chunks of it.
std::string weights_checksum(const fs::path& folder) {
  constexpr int64_t kChunks = 64;
  std::set<fs::path> files;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (entry.path().extension() == ".json" || entry.path().extension() == ".safetensors") files.insert(entry.path());
  }
  Checksum checksum;
  for (const fs::path& path : files) {
    const InputFile file(path);
    const int64_t size = file.size();
    checksum.update(&size, sizeof size);
    add_sampled_chunks(checksum, file, 0, size, kChunks);
  }
  return checksum.hex();
}

// Safe as one part of a path, and in a shell.
std::string file_name(std::string text) {
  constexpr size_t kMaxLength = 100;
  text.resize(std::min(text.size(), kMaxLength));
  for (char& c : text) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && std::string_view("=.-").find(c) == std::string::npos)
      c = '_';
  }
  return text.empty() || text[0] == '.' || text[0] == '-' ? "_" + text : text;
}

std::string folder_of(const TrialRecord& trial) {
  const std::string values = trial.values.empty() ? "" : file_name(describe(trial.values)) + "_";
  return fmt::format("trials/{}/{}tokens={}_seed={}_{}", file_name(trial.arm), values, trial.tokens, trial.seed,
                     trial.config_checksum.substr(0, 8));
}

}  // namespace

ConfigNode Trial::tree(const fs::path& sweep_out) const {
  ConfigNode result = ConfigNode::mapping();
  result.set("out", ConfigNode::scalar((sweep_out / record.folder).string()));
  result.set("seed", ConfigNode::scalar(std::to_string(record.seed)));
  merge_config(result, arm->tree_at(point, record.tokens));
  return result;
}

Planner::Planner(const SweepConfig& config, bool needs_data) : config_(config), needs_data_(needs_data) {
  for (const Arm& arm : config.arms) {
    for (size_t axis = 0; axis < arm.space.axes.size(); ++axis) {
      if (!is_under(arm.space.axes[axis].key(), {"data"})) continue;
      Point point = arm.space.start;
      for (point[axis] = 0; point[axis] < arm.space.axes[axis].listed(); ++point[axis]) {
        data_checksums(arm, point, arm.budgets.back());
      }
    }
    data_checksums(arm, arm.space.start, arm.budgets.back());
  }
}

void Planner::take_over_record(bool retry_failed) {
  if (!holds_sweep(config_.out)) return;
  const SweepRecord record = read_sweep_record(config_.out);
  earlier_ = record.trials;
  earlier_.insert(earlier_.end(), record.retired.begin(), record.retired.end());
  // A user deletes a trial's folder to run it again.
  std::erase_if(earlier_, [&](const TrialRecord& trial) { return !fs::exists(config_.out / trial.folder); });
  for (TrialRecord& trial : earlier_) {
    if (trial.state != TrialState::running && !(retry_failed && trial.state == TrialState::failed)) continue;
    trial.state = TrialState::pending;
    trial.cause.clear();
  }
}

const std::string& Planner::data_checksums(const Arm& arm, const Point& point, int64_t tokens) {
  RunConfig config = arm.config_at(point, tokens);
  const std::optional<std::string> start = config.train.resume_from ? config.train.resume_from : config.init_from;
  const TrainConfig& train = config.train;
  const auto [entry, is_new] = data_.try_emplace(
      fmt::format("{} {} {} {} {}", to_yaml(*config.resolved.find("data"), true), start.value_or(""),
                  train.document_mask, train.end_of_text.value_or(-1), train.eval_choices.value_or("")));
  if (!is_new) return entry->second;
  try {
    if (start) entry->second = weights_checksum(*start);
    const RunData data = open_run_data(config);
    if (!holds_sweep(config_.out)) require_held_out(config, data);
    for (const auto& [key, checksum] : data.checksums()) entry->second += checksum + " ";
  } catch (const InputError& error) {
    if (needs_data_) throw;
    warn(fmt::format("the sweep would stop here: {}", error.what()));
  }
  return entry->second;
}

Trial& Planner::trial_at(const Arm& arm, const Point& point, int64_t tokens, int64_t seed) {
  const auto [entry, is_new] = trials_.try_emplace({&arm, point, tokens, seed});
  Trial& trial = entry->second;
  if (!is_new) return trial;

  const std::string& data = data_checksums(arm, point, tokens);
  const std::string checksum = checksum_of(arm, arm.tree_at(point, tokens), seed, data);
  const auto earlier = std::ranges::find(earlier_, checksum, &TrialRecord::config_checksum);
  trial = {&arm, point, earlier != earlier_.end() ? *earlier : TrialRecord()};
  TrialRecord& record = trial.record;
  record.arm = arm.name;
  record.seed = seed;
  record.tokens = tokens;
  record.values = arm.values_at(point);
  record.role = seed == config_.seeds[0] ? TrialRole::tuning : TrialRole::repeat;
  record.config_checksum = checksum;
  if (record.folder.empty()) record.folder = folder_of(record);
  return trial;
}

void Planner::replay_arm(const Arm& arm, int64_t tokens, std::optional<double> assumed_loss, SweepPlan& plan) {
  const int64_t tuning_seed = config_.seeds[0];
  const auto loss_at = [&](const Point& point) -> std::optional<double> {
    const TrialRecord& trial = trial_at(arm, point, tokens, tuning_seed).record;
    return trial.has_ended() ? trial.loss.value_or(kInfinity) : assumed_loss;
  };
  const auto is_valid = [&](const Point& point) {
    const auto [entry, is_new] = is_valid_.try_emplace({&arm, point, tokens});
    if (is_new) entry->second = arm.accepts(point, tokens);
    return entry->second;
  };
  const SearchState search = replay_search(arm.space, loss_at, is_valid);
  for (const Point& point : search.points) plan.trials.push_back(&trial_at(arm, point, tokens, tuning_seed));
  if (!search.best) return;

  const std::string& folder = trial_at(arm, *search.best, tokens, tuning_seed).record.folder;
  plan.record.arms.back().winners.push_back({tokens, folder, search.edges});
  for (const int64_t seed : config_.seeds) {
    if (seed != tuning_seed) plan.trials.push_back(&trial_at(arm, *search.best, tokens, seed));
  }
}

SweepPlan Planner::replay(std::optional<double> assumed_loss) {
  SweepPlan plan;
  SweepRecord& record = plan.record;
  std::set<int64_t> budgets;
  for (const Arm& arm : config_.arms) {
    record.arms.push_back({arm.name, {}});
    budgets.insert(arm.budgets.begin(), arm.budgets.end());
    for (const int64_t tokens : arm.budgets) replay_arm(arm, tokens, assumed_loss, plan);
  }
  record.budgets.assign(budgets.begin(), budgets.end());
  record.seeds = config_.seeds;
  record.carries_keys = config_.carries_keys;
  record.target = config_.target;

  std::set<std::string> listed;
  for (const Trial* trial : plan.trials) {
    record.trials.push_back(trial->record);
    listed.insert(trial->record.config_checksum);
  }
  record.is_complete = std::ranges::all_of(record.trials, &TrialRecord::has_ended);
  for (const TrialRecord& trial : earlier_) {
    if (!listed.contains(trial.config_checksum)) record.retired.push_back(trial);
  }
  return plan;
}

}  // namespace lathe
