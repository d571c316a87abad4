#include "apps/train/start/resume.h"

#include <map>

#include "apps/train/config_file.h"
#include "apps/train/log/step_log.h"
#include "apps/train/start/branch.h"
#include "data/shards/manifest.h"
#include "data/tokenizer.h"
#include "dist/comm/agree.h"
#include "model/transformer.h"
#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/config/yaml.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

bool may_change(const std::string& key, const EarlierRun& earlier, const RunConfig& now) {
  const RunConfig& before = earlier.config;
  const RunPosition at = earlier.checkpoint ? earlier.checkpoint->run().position : RunPosition{};
  if (is_under(key, {"train.batch_ramp"})) {  // once it is over, it only limits the ranks and the micro-batch
    return !now.train.batch_ramp && at.tokens >= before.train.batch_sizes().ramp_end();
  }
  if (key == "train.steps" || key == "train.tokens") {
    const bool ends_alike = now.train.steps_from(at.step, at.tokens) == before.train.steps_from(at.step, at.tokens);
    if (ends_alike && now.train.steps == before.train.steps) return true;
    // At a constant learning rate, the length is only a stopping point.
    const auto stays = [](const Schedule& old, const Schedule& schedule) {
      return schedule.kind == Schedule::Kind::constant && schedule.warmup_steps == old.warmup_steps;
    };
    return stays(before.schedule, now.schedule) &&
           stays(before.fallback_schedule.value_or(before.schedule), now.fallback_schedule.value_or(now.schedule));
  }
  if (key == "train.keep_every") {  // the next save would prune checkpoints that the old value kept
    const int64_t was = before.train.keep_every;
    return was == 0 || (now.train.keep_every > 0 && was % now.train.keep_every == 0);
  }
  if (key == "model.window" || key == "model.local_layers") {  // release 0.1.0 left a long window out of an import
    const auto sees_all = [](const RunConfig& run) {
      const ModelConfig& model = run.model;
      return (model.window == 0 || model.window >= run.train.seq_len) && model.chunk == 0 && !model.local_rope_theta;
    };
    return sees_all(before) && sees_all(now);
  }
  if (key == "data.tokenizer") return !before.data.tokenizer;  // other tokens would show in the checksums
  if (key == "train.micro_batch_size" && before.dist.reproducible && now.dist.reproducible) {
    return !earlier.checkpoint;  // it would not give the bits of an unbroken run
  }
  if (key == "train.micro_batch_size" && now.model.moe) {  // an MoE model's balance loss may depend on it
    return now.model.moe->aux_scope == AuxScope::sequence || now.model.moe->aux_loss == 0;
  }
  return is_under(
      key, {"out", "device", "dist", "train.micro_batch_size", "train.recompute", "train.threads",
            "train.deterministic_attention", "train.eval_every", "train.eval_choices", "train.checkpoint_every",
            "train.keep_last", "train.param_metrics_every", "train.peak_flops", "train.stop_after", "train.max_minutes",
            "train.max_skipped_steps", "train.background_saves", "train.diagnostics_every"});
}

// By key: "old -> new".
std::map<std::string, std::string> changed_settings(const RunConfig& before, const RunConfig& now) {
  std::map<std::string, ConfigNode> old_values = flatten_config(before.resolved);
  std::map<std::string, ConfigNode> new_values = flatten_config(now.resolved);
  for (const auto& [key, value] : old_values) new_values.try_emplace(key);
  std::map<std::string, std::string> changes;
  for (const auto& [key, value] : new_values) {
    const std::string old_text = to_yaml(old_values[key], true);
    const std::string new_text = to_yaml(value, true);
    if (old_text != new_text) changes[key] = fmt::format("{} -> {}", old_text, new_text);
  }
  if (before.train.tokens && now.train.tokens) changes.erase("train.steps");
  return changes;
}

std::map<std::string, Shape> shapes_of(const ModelConfig& config) {
  Weights weights;
  const Transformer model(config, weights);
  std::map<std::string, Shape> shapes;
  for (const ParamInfo& param : weights.registry().params()) shapes.emplace(param.name, param.shape);
  return shapes;
}

// --force cannot convert weights or optimizer state.
const char* way_to_go_on(const EarlierRun& earlier, const RunConfig& config) {
  if (earlier.checkpoint && shapes_of(earlier.config.model) != shapes_of(config.model)) return "";
  if (earlier.checkpoint && why_state_does_not_fit(earlier.config, config)) {
    return ". To keep its weights, give another `out`, and this run as train.resume_from";
  }
  return ", or --force to continue it with these changes";
}

// The run's copy of its tokenizer, if the run began with the tokenizer of that name.
std::optional<fs::path> copy_of(const std::string& name, const fs::path& folder) {
  const RunFolder run(folder);
  const std::optional<fs::path> kept = run.kept_tokenizer();
  if (!kept || !fs::exists(run.config_path())) return std::nullopt;
  return flatten_config(load_config_file(run.config_path()))["data.tokenizer"].text == name ? kept : std::nullopt;
}

}  // namespace

// The stored configuration is read again, not compared as text, so that keys added by a later release get their
// defaults on both sides.
RunConfig stored_run_config(const Checkpoint& checkpoint) {
  return reread_run_config(parse_yaml(checkpoint.run().config_yaml, checkpoint.config_path().string()));
}

void use_kept_tokenizer(RunConfig& config, bool restarts) {
  std::optional<std::string>& name = config.data.tokenizer;
  if (!name || name == kByteTokenizer) return;
  const std::optional<fs::path> kept = restarts ? std::nullopt : copy_of(*name, config.out);
  if (std::error_code unreachable; !fs::exists(*name, unreachable)) {
    const auto& parent = config.train.resume_from;
    if (kept) {
      name = *kept;
    } else if (parent) {
      name = copy_of(*name, holds_checkpoint(*parent) ? run_folder_of(*parent) : fs::path(*parent)).value_or(*name);
    }
    return;
  }
  if (!kept) return;

  const std::unique_ptr<Tokenizer> own = load_tokenizer(*kept), named = open_tokenizer(config.data);
  const int64_t size = own->vocab_size();
  if (named->json() == own->json() || named->vocab_size() < size) return;
  if (vocabulary_of(*named, size) != vocabulary_of(*own)) return;
  name = *kept;
  if (ConfigNode& model = *config.resolved.find("model");
      model.find("vocab_size")->origin.empty() && !config.init_from) {
    config.model.vocab_size = size;
    model.set("vocab_size", ConfigNode::scalar(std::to_string(size)));
  }
}

// The checkpoint's copy is the one to trust: people edit config.yaml and run it.
std::optional<EarlierRun> find_earlier_run(const RunFolder& folder, Communicator& world) {
  std::optional<Checkpoint> checkpoint = folder.checkpoints().open_latest(world);
  std::optional<EarlierRun> earlier;
  agree(world, [&] {
    if (checkpoint) {
      earlier = {stored_run_config(*checkpoint), std::move(checkpoint)};
    } else if (StepLog::find_tail(folder.metrics_path(), 1).step > 0) {
      earlier = {reread_run_config(load_config_file(folder.config_path())), std::nullopt};
    }
  });
  return earlier;
}

std::vector<std::string> list_changes(const RunConfig& before, const RunConfig& now) {
  std::vector<std::string> changes;
  for (const auto& [key, change] : changed_settings(before, now)) changes.push_back(fmt::format("{}: {}", key, change));
  return changes;
}

std::vector<std::string> list_data_changes(const Checkpoint& checkpoint, const RunData& data) {
  const std::map<std::string, std::string>& stored = checkpoint.run().data_checksums;
  std::vector<std::string> changes;
  for (const auto& [key, checksum] : data.checksums()) {
    if (!stored.contains(key) || stored.at(key) == checksum) continue;
    changes.push_back(fmt::format("{}: the content changed (checksum {} -> {})", key, stored.at(key), checksum));
  }
  return changes;
}

std::vector<std::string> check_changes(const EarlierRun& earlier, const RunConfig& config, const RunData& data,
                                       bool force) {
  std::vector<std::string> changes = list_changes(earlier.config, config);
  std::string serious;
  for (const std::string& change : changes) {
    if (!may_change(change.substr(0, change.find(':')), earlier, config)) serious += "\n  " + change;
  }
  if (earlier.checkpoint) {
    for (const std::string& change : list_data_changes(*earlier.checkpoint, data)) {
      serious += "\n  " + changes.emplace_back(change);
    }
  }

  if (serious.empty()) return changes;
  if (!force) {
    reject("{} holds a run with other settings or data:{}\nchoose another `out`, or add --restart to delete that run{}",
           config.out, serious, way_to_go_on(earlier, config));
  }
  warn("continuing with other settings or data:" + serious);
  return changes;
}

}  // namespace lathe
