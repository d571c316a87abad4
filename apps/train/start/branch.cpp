#include "apps/train/start/branch.h"

#include <map>

#include "apps/ranks.h"
#include "apps/train/log/step_log.h"
#include "model/transformer.h"
#include "optim/groups.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

void copy_log(const fs::path& from, const fs::path& to, int64_t step) {
  if (StepLog::find_tail(from, step).end > 0) StepLog::copy(from, to, step);
}

void require_steps_left(const RunConfig& config, const Checkpoint& checkpoint) {
  const RunPosition& at = checkpoint.run().position;
  const TrainConfig& train = config.train;
  std::pair limit = train.tokens ? std::pair{"train.tokens", *train.tokens} : std::pair{"train.steps", train.steps};
  if (at.step < train.steps_from(at.step, at.tokens)) {
    if (!train.stop_after || at.step < *train.stop_after) return;
    limit = {"train.stop_after", *train.stop_after};
  }
  reject(
      "{} = {} leaves nothing to train: {} is at step {}, after {} tokens, and a branch goes on counting from there; "
      "raise it",
      config.where(limit.first), limit.second, checkpoint.folder().string(), at.step, at.tokens);
}

// By parameter: "muon with m [384, 128]". fp32 and bf16 convert into each other, so only int8 is named.
std::map<std::string, std::string> describe_states(const RunConfig& config) {
  Weights weights;
  const Transformer model(config.model, weights);
  const std::vector<ParamSettings> settings = param_settings(config.optimizer, weights.registry());
  std::map<std::string, std::string> states;
  for (size_t i = 0; i < settings.size(); ++i) {
    std::vector<std::string> slots;
    for (const SlotSpec& slot : settings[i].slots) {
      const bool is_int8 = config.optimizer.state_types.of(slot) == StateType::int8;
      slots.push_back(fmt::format("{}{} {}", is_int8 ? "int8 " : "", slot.name, to_string(slot.shape)));
    }
    states[weights.registry().params()[i].name] = (settings[i].rule != nullptr ? settings[i].rule->name : "no rule") +
                                                  (slots.empty() ? "" : " with " + join_words(slots, "and"));
  }
  return states;
}

}  // namespace

EarlierRun find_parent_run(const RunConfig& config, Communicator& world) {
  const fs::path path = config.train.resume_from.value();
  const std::string where = config.where("train.resume_from");
  std::error_code unreachable;
  const bool is_checkpoint = first_rank_finds(world, [&] { return holds_checkpoint(path); });
  agree(world, [&] {
    const fs::path theirs = is_checkpoint ? path / ".." : RunFolder(path).checkpoints().path_of(0).parent_path();
    const fs::path ours = RunFolder(config.out).checkpoints().path_of(0).parent_path();
    if (!fs::equivalent(path, config.out, unreachable) && !fs::equivalent(theirs, ours, unreachable)) return;
    reject("{} = {} belongs to this run's own `out`; give the branch another", where, path.string());
  });

  std::optional<Checkpoint> checkpoint;
  if (!is_checkpoint) checkpoint = RunFolder(path).checkpoints().open_latest(world);
  std::optional<EarlierRun> parent;
  agree(world, [&] {
    if (is_checkpoint) checkpoint.emplace(path, world);
    if (!checkpoint) {
      reject("{} = {} holds no checkpoint; give a run's `out`, or one of the folders in its checkpoints/", where,
             path.string());
    }
    require_steps_left(config, *checkpoint);
    parent = {stored_run_config(*checkpoint), std::move(checkpoint)};
  });
  return std::move(*parent);
}

std::optional<std::string> why_state_does_not_fit(const RunConfig& parent, const RunConfig& branch) {
  const std::map<std::string, std::string> before = describe_states(parent);
  for (const auto& [param, state] : describe_states(branch)) {
    if (!before.contains(param) || before.at(param) == state) continue;
    return fmt::format("{} had {}, and now has {}", param, before.at(param), state);
  }
  return std::nullopt;
}

void inherit_metrics(const fs::path& checkpoint, int64_t step, const RunFolder& folder) {
  const RunFolder from(run_folder_of(checkpoint));
  copy_log(from.metrics_path(), folder.metrics_path(), step);
  copy_log(from.param_metrics_path(), folder.param_metrics_path(), step);
  copy_log(from.diagnostics_path(), folder.diagnostics_path(), step);
}

}  // namespace lathe
