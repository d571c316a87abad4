#include "apps/saved_model.h"

#include <algorithm>

#include "apps/sweep/record.h"
#include "apps/train/config_file.h"
#include "apps/train/run_folder.h"
#include "apps/train/start/init_from.h"
#include "apps/train/start/resume.h"
#include "apps/train/start/tokenizer_match.h"
#include "data/paths.h"
#include "data/tokenizer.h"
#include "dist/launch/launcher.h"
#include "optim/groups.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// A Hugging Face model's context may be 131,072 tokens, which is too long to evaluate at by default.
constexpr int64_t kDefaultSeqLen = 1024;

// Absent for a Hugging Face folder.
std::optional<Checkpoint> open_checkpoint(const fs::path& path, std::optional<int64_t> step) {
  require_single_process();
  std::error_code unreachable;
  if (!fs::is_directory(path, unreachable)) {
    reject("{} is not a folder; give a run's `out`, or a Hugging Face model's folder", path.string());
  }
  const CheckpointStore store = RunFolder(path).checkpoints();
  const bool is_foreign =
      store.steps().empty() && (fs::exists(path / kHfConfigFile) || fs::exists(path / kHfWeightsFile));
  if (is_foreign || holds_checkpoint(path)) {
    if (step) reject("--step chooses among a run's checkpoints, but {} is one model; leave it out", path.string());
    return is_foreign ? std::nullopt : std::optional(Checkpoint(path));
  }
  std::optional<Checkpoint> checkpoint = step ? store.open(*step) : store.open_latest();
  if (checkpoint) return checkpoint;
  if (holds_sweep(path)) {
    reject("{} is a sweep; give a winner's folder, which results.csv has in its column `run`", path.string());
  }
  if (RunFolder(path).has_status(RunStatus::finished)) {
    reject(
        "{0} holds no checkpoint; a sweep keeps only its winners', unless sweep.keep_checkpoints=true from the start. "
        "Train it again with `lathe train {1} out={0} --restart`",
        path.string(), RunFolder(path).config_path().string());
  }
  reject("{} holds no checkpoint and no {}; give a run's `out`, once the run has saved one", path.string(),
         kHfConfigFile);
}

void prefix_relative_paths(ConfigNode& node, const fs::path& folder) {
  if (node.kind == ConfigNode::Kind::scalar && !node.text.starts_with('~')) node.text = folder / node.text;
  for (ConfigNode& child : node.children) prefix_relative_paths(child, folder);
}

// Resolves a run's relative paths against the folder that it was started from, if that still exists.
void anchor_paths(ConfigNode& data, const RunFolder& run) {
  const fs::path folder = run.working_directory().value_or("");
  std::error_code unreachable;
  if (!fs::is_directory(folder, unreachable) || fs::equivalent(folder, ".", unreachable)) return;
  if (ConfigNode* val = data.find("val")) prefix_relative_paths(*val, escape_glob(folder));
  ConfigNode* tokenizer = data.find("tokenizer");
  if (tokenizer != nullptr && tokenizer->text != kByteTokenizer) prefix_relative_paths(*tokenizer, folder);
}

// Drops the settings that only constrain training, so that they cannot conflict with an override.
ConfigNode without_training_settings(ConfigNode tree) {
  tree.erase("dist");
  ConfigNode& train = *tree.find("train");
  train.erase("batch_ramp");
  train.erase("eval_choices");
  if (const ConfigNode* size = train.find("micro_batch_size")) train.set("batch_size", *size);
  const ConfigNode* precision = train.find("precision");
  if (precision == nullptr || (precision->text != "bf16" && precision->text != "fp8")) train.erase("master_weights");
  return tree;
}

// The configuration of a run that would start from this Hugging Face folder.
RunConfig config_of_folder(const fs::path& folder, const ConfigNode& layer) {
  const int64_t seq_len = std::min(read_hf_config(folder).model.max_seq_len, kDefaultSeqLen);
  ConfigNode tree =
      parse_yaml(fmt::format("{{out: unused, train: {{seq_len: {}, batch_size: 1}}}}", seq_len), "", false);
  tree.set("model", {}).set("init_from", ConfigNode::scalar(folder));
  apply_layer(tree, layer);
  return read_run_config(without_training_settings(tree));
}

RunConfig config_of_checkpoint(const Checkpoint& checkpoint, const ConfigNode& layer) {
  ConfigNode tree = stored_run_config(checkpoint).resolved;
  if (tree.find("device")->text == name_of(DeviceKind::cuda)) tree.erase("device");  // this machine may have no GPU
  const RunFolder run(run_folder_of(checkpoint.folder()));
  ConfigNode& data = *tree.find("data");
  anchor_paths(data, run);
  if (const std::optional<fs::path> kept = run.kept_tokenizer()) data.set("tokenizer", ConfigNode::scalar(*kept));
  const ConfigNode own = flatten_config(data)["tokenizer"];
  bool keeps_mask = true;
  Section(layer).child("train").read("document_mask", keeps_mask);
  if (!keeps_mask) tree.find("train")->erase("end_of_text");
  apply_layer(tree, layer);
  // A null means "not given", as it does for a Hugging Face folder.
  if (flatten_config(tree)["data.tokenizer"].kind == ConfigNode::Kind::null) tree.find("data")->set("tokenizer", own);
  return reread_run_config(without_training_settings(tree));
}

}  // namespace

SavedModel::SavedModel(const fs::path& path, std::optional<int64_t> step, const std::vector<std::string>& overrides,
                       const std::vector<std::string>& allowed)
    : checkpoint_(open_checkpoint(path, step)),
      config_(checkpoint_ ? config_of_checkpoint(*checkpoint_, parse_overrides(overrides, allowed))
                          : config_of_folder(path, parse_overrides(overrides, allowed))),
      session_(config_) {
  require_own_tokenizer(checkpoint(), config_, {});
  if (!checkpoint_) imported_ = open_initial_weights(config_, registry());

  evaluations_.resize(registry().params().size());
  if (!checkpoint_ || checkpoint_->manifest().optimizer_steps == 0) return;
  OptimizerConfig optimizer = config_.optimizer;
  optimizer.set_step(checkpoint_->manifest().optimizer_steps);
  std::ranges::transform(param_settings(optimizer, registry()), evaluations_.begin(), &ParamSettings::evaluation);
}

// `destination` is flat, and fp32.
void SavedModel::read_from_checkpoint(const Tensor& destination, int param, int64_t first) const {
  const ParamInfo& info = registry().params()[param];
  checkpoint_->read_weights(destination, info, first);
  const std::optional<Evaluation>& evaluation = evaluations_[param];
  if (!evaluation) return;
  const std::map<std::string, StoredTensor>& state = checkpoint_->manifest().params.at(info.name).state;
  const auto stored = state.find(evaluation->slot);
  if (stored == state.end() || stored->second.dtype != DType::f32 || stored->second.shape.numel() != info.numel()) {
    reject("{}: the state {} of {} does not fit its config.yaml", folder().string(), evaluation->slot, info.name);
  }
  const Tensor slot = empty_like(destination);
  checkpoint_->read_elements(slot, stored->second, first);
  form_evaluation_weights(*evaluation, destination, slot);
}

fs::path SavedModel::folder() const { return checkpoint_ ? checkpoint_->folder() : fs::path(*config_.init_from); }

void SavedModel::read(int param, int64_t first, std::span<float> values) const {
  if (imported_) return imported_->read(param, first, values);
  const Tensor staged = Tensor::empty(open_device(DeviceKind::cpu), {std::ssize(values)});
  read_from_checkpoint(staged, param, first);
  staged.device().download(values.data(), staged.raw(), staged.bytes());
}

Session& SavedModel::load() {
  Device& device = open_configured_device(config_);
  session_.allocate_weights(device, settle_precision(config_, device.kind()));
  if (checkpoint_) {
    checkpoint_->restore(session_.weights);
    for (const Shard& shard : session_.weights.store().shards()) {
      if (!evaluations_[shard.param]) continue;
      const Tensor staged = Tensor::empty(device, {shard.size()});
      read_from_checkpoint(staged, shard.param, shard.first);
      copy_into(shard.value(), staged);
    }
  } else {
    imported_->fill_shards(session_.weights);
  }
  session_.weights.store().values_replaced();
  return session_;
}

}  // namespace lathe
