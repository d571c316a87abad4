#include "apps/train/start/branch.h"

#include "apps/ranks.h"
#include "apps/train/log/step_log.h"
#include "runtime/base/require.h"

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

void inherit_metrics(const fs::path& checkpoint, int64_t step, const RunFolder& folder) {
  const RunFolder from(run_folder_of(checkpoint));
  copy_log(from.metrics_path(), folder.metrics_path(), step);
  copy_log(from.param_metrics_path(), folder.param_metrics_path(), step);
}

}  // namespace lathe
