#include "apps/sweep/trial.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "apps/sweep/overrides.h"
#include "apps/train/config_file.h"
#include "apps/train/run_folder.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/config/yaml.h"
#include "runtime/io/file.h"
#include "runtime/io/sampled_checksum.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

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

// A run that has saved goes on with the defaults that it began with.
ConfigNode values_in_force(const Trial& trial, const RunFolder& run) {
  try {
    if (!run.checkpoints().steps().empty()) return load_config_file(run.config_path());
  } catch (const InputError&) {
    return trial.config().resolved;  // `lathe train` compares these with the checkpoint's
  }
  return trial.config().resolved;
}

}  // namespace

ConfigNode Trial::tree(const fs::path& folder) const {
  ConfigNode result = ConfigNode::mapping();
  result.set("out", ConfigNode::scalar(folder.string()));
  result.set("seed", ConfigNode::scalar(std::to_string(record.seed)));
  merge_config(result, arm->tree_at(point, record.tokens));
  const ConfigNode resolved = values_in_force(*this, RunFolder(folder));
  for (const char* key :
       {"optimizer.lr", "optimizer.fallback.lr", "schedule.warmup_steps", "schedule.fallback.warmup_steps"}) {
    const ConfigNode* value = given_at(resolved, key);
    if (value != nullptr && given_at(result, key) == nullptr) merge_config(result, nest(key, *value));
  }
  return result;
}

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

std::string folder_of(const TrialRecord& trial) {
  const std::string size = trial.size.empty() ? "" : file_name(trial.size.substr(0, 40)) + "_";
  const std::string values = trial.values.empty() ? "" : file_name(describe(trial.values)) + "_";
  return fmt::format("trials/{}/{}{}tokens={}_seed={}_{}", file_name(trial.arm), size, values, trial.tokens, trial.seed,
                     trial.config_checksum.substr(0, 8));
}

void require_own_folder(const fs::path& folder, const TrialRecord& trial) {
  std::error_code unreachable;
  const fs::path resolved = fs::weakly_canonical(folder, unreachable);
  if (resolved.string().ends_with("_" + trial.config_checksum.substr(0, 8))) return;
  reject("{} leads to {}, which is not the folder of the trial {}; remove the link that leads there, or sweep.json",
         folder.string(), resolved.string(), describe(trial));
}

std::string describe(const TrialRecord& trial) {
  return fmt::format("{}{}{}, {} tokens, seed {}", arm_and_size(trial.arm, trial.size), trial.values.empty() ? "" : " ",
                     describe(trial.values), format_count(trial.tokens), trial.seed);
}

}  // namespace lathe
