#include "apps/train/start/init_from.h"

#include "apps/train/config_file.h"
#include "apps/train/run_folder.h"
#include "data/tokenizer.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Kind = ConfigNode::Kind;

struct Inherited {
  ConfigNode model_keys;
  bool has_tokenizer = false;
};

// A null means "not given", so it must not replace what the folder says.
ConfigNode without_nulls(ConfigNode node) {
  std::erase_if(node.children, [](const ConfigNode& entry) {
    return entry.kind == Kind::null && entry.key.find_first_of(":= ") == std::string::npos;
  });
  for (ConfigNode& entry : node.children) entry = without_nulls(entry);
  return node;
}

bool has_usable_tokenizer(const fs::path& folder) {
  if (std::error_code unreachable; !fs::exists(folder / kTokenizerFile, unreachable)) return false;
  try {
    load_tokenizer(folder);
    return true;
  } catch (const InputError& error) {
    warn(fmt::format("{}. Without the model's tokenizer, only token ids can be used", error.what()));
    return false;
  }
}

Inherited from_folder(const fs::path& folder, bool wants_tokenizer) {
  const HfConfig config = read_hf_config(folder);
  if (!config.unused.empty()) {
    warn(fmt::format("{}: lathe has no use for {}, and goes on without", (folder / kHfConfigFile).string(),
                     join_words(config.unused, "or")));
  }
  if (config.is_multimodal) {
    warn(fmt::format("{}: lathe reads only the language model, and skips the vision tensors", folder.string()));
  }
  return {config.model_keys, wants_tokenizer && has_usable_tokenizer(folder)};
}

// `run` is a run's folder or a checkpoint's: both have a config.yaml.
std::optional<Inherited> from_run(const std::string& run, const std::string& folder) {
  const fs::path path = RunFolder(run).config_path();
  std::error_code unreachable;
  if (run.empty() || !fs::exists(path, unreachable)) return std::nullopt;
  const ConfigNode stored = load_config_file(path);
  std::map<std::string, ConfigNode> values = flatten_config(stored);
  if (values["model.init_from"].text != folder) return std::nullopt;
  return Inherited{*stored.find("model"), values["data.tokenizer"].text == folder};
}

// The keys whose values in force are not config.json's.
std::vector<std::string> replaced_keys(const RunConfig& config, const HfConfig& theirs) {
  Section keys(theirs.model_keys);
  read_model_config(keys, {.vocab_size = std::nullopt, .seq_len = 1});
  std::map<std::string, ConfigNode> original = flatten_config(keys.resolved());
  std::vector<std::string> replaced;
  for (const auto& [key, value] : flatten_config(*config.resolved.find("model"))) {
    if (key == "init_from" || value.origin.empty() || value.text == original[key].text) continue;
    replaced.push_back(
        fmt::format("{} = {}, for {}", config.where("model." + key), value.text, to_yaml(original[key], true)));
  }
  return replaced;
}

}  // namespace

ConfigNode merge_init_from(ConfigNode tree) {
  std::map<std::string, ConfigNode> given = flatten_config(tree);
  const ConfigNode init_from = given["model.init_from"];
  if (init_from.kind != Kind::scalar) return tree;
  const std::string& folder = init_from.text;
  const bool wants_tokenizer = given["data.tokenizer"].kind == Kind::null;

  std::optional<Inherited> inherited;
  std::error_code unreachable;
  if (folder.empty() || !fs::exists(fs::path(folder) / kHfConfigFile, unreachable)) {
    inherited = from_run(given["out"].text, folder);
    if (!inherited) inherited = from_run(given["train.resume_from"].text, folder);
    if (!inherited && !fs::is_directory(folder, unreachable)) {
      Section(*tree.find("model"), "model")
          .reject("init_from", fmt::format("= {} is not a folder; fetch a model with `hf download NAME --local-dir "
                                           "FOLDER`, and give that",
                                           folder));
    }
  }
  if (!inherited) inherited = from_folder(folder, wants_tokenizer);

  ConfigNode model = inherited->model_keys;
  mark_as_carried(model);  // so that a key is dropped if one of the user's leaves it without effect
  merge_config(model, without_nulls(*tree.find("model")));
  model.origin = tree.find("model")->origin;
  tree.set("model", model);
  if (wants_tokenizer && inherited->has_tokenizer) {
    ConfigNode* data = tree.find("data");
    if (data == nullptr) data = &tree.set("data", {});
    if (data->kind == Kind::null || data->kind == Kind::mapping) data->set("tokenizer", init_from);
  }
  return tree;
}

HfWeights open_initial_weights(const RunConfig& config, const Registry& registry) {
  const HfConfig theirs = read_hf_config(config.init_from.value());
  try {
    return {*config.init_from, theirs, registry};
  } catch (const HfMismatch& mismatch) {
    std::string replaced;
    for (const std::string& key : replaced_keys(config, theirs)) replaced += "\n  " + key;
    if (replaced.empty())
      reject("{}; {} does not describe these weights, so copy the folder again", mismatch.what(), kHfConfigFile);
    reject("{}. These keys replace those of {}:{}\nremove the ones that change the shape, or set them to null",
           mismatch.what(), kHfConfigFile, replaced);
  }
}

}  // namespace lathe
