#include "apps/train/start/starting_point.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "apps/terminal.h"
#include "apps/train/start/branch.h"
#include "apps/train/start/place.h"
#include "dist/comm/agree.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

// Release 0.1.0 turned a budget into steps, whatever batches had come before. Such a run ends as it began.
void keep_length_in_steps(const EarlierRun& earlier, RunConfig& config) {
  const TrainConfig& before = earlier.config.train;
  const RunPosition& at = earlier.checkpoint->run().position;
  if (before.tokens || before.steps != config.train.steps || at.tokens == at.step * before.tokens_per_step()) return;
  config.train.tokens.reset();
  config.resolved.find("train")->set("tokens", {});
}

// A run that has gone without so far may go on as it is.
void require_validation_data(const RunConfig& config, const EarlierRun* resumed) {
  if (!config.unmet_validation_key) return;
  if (resumed != nullptr && resumed->config.data.val.empty() &&
      resumed->config.train.eval_every == config.train.eval_every) {
    return;
  }
  reject("{} asks for validation, but there is no data.val; name held-out data there, or do without by data.val=null",
         config.where(*config.unmet_validation_key));
}

}  // namespace

StartingPoint::StartingPoint(const RunConfig& config, const RunFolder& folder, bool restart, Communicator& world)
    : config_(config), world_(world) {
  std::optional<EarlierRun> earlier = restart ? std::nullopt : find_earlier_run(folder, world);
  resumes_ = earlier && earlier->checkpoint;
  (resumes_ ? source_ : unsaved_) = std::move(earlier);
  if (!resumes_ && config.train.resume_from) {
    source_ = find_parent_run(config, world);
    parent_ = source_->checkpoint->folder();
  }
}

PrecisionChoice StartingPoint::precision() const {
  return source_ ? source_->config.train.precision : PrecisionChoice::automatic;
}

std::vector<std::string> StartingPoint::settle(RunConfig& config, RunData& data, bool force) {
  const EarlierRun* source = source_ ? &*source_ : nullptr;
  require_validation_data(config, resumes_ ? source : nullptr);
  if (resumes_ && !force) keep_length_in_steps(*source, config);
  std::vector<std::string> changed = changes(data, force);
  position_ = take_up_place(source, resumes_, config, data.training);
  return changed;
}

std::vector<std::string> StartingPoint::changes(const RunData& data, bool force) const {
  if (resumes_) return check_changes(*source_, config_, data, force);
  std::vector<std::string> changes;
  if (unsaved_) changes = check_changes(*unsaved_, config_, data, force);
  if (parent_) {
    changes = list_changes(source_->config, config_);
    std::ranges::copy(list_data_changes(*source_->checkpoint, data), std::back_inserter(changes));
  }
  return changes;
}

void StartingPoint::check_weights(const Registry& registry) {
  if (config_.init_from && !source_) imported_ = open_initial_weights(config_, registry);
}

void StartingPoint::load(Weights& weights, Optimizer& optimizer, const std::vector<std::string>& changes) {
  if (source_) {
    restore(weights, optimizer);
    print_line((resumes_ ? "resuming from " : "branching from ") + source_->checkpoint->folder().string());
  } else if (imported_) {
    agree(world_, [&] { imported_->fill_shards(weights); });
    weights.store().values_replaced();
    print_line("starting from the weights in " + *config_.init_from);
  } else {
    weights.initialize(config_.seed);
  }
  if (parent_) {
    for (const std::string& change : changes) print_line("  " + change);
  } else if (unsaved_) {
    print_line(config_.out + " has no checkpoint, so the run starts again from step 1");
  }
  source_.reset();
  imported_.reset();
}

void StartingPoint::restore(Weights& weights, Optimizer& optimizer) const {
  try {
    source_->checkpoint->restore(weights);
    source_->checkpoint->restore(optimizer, weights.registry());
  } catch (const SharedInputError& error) {
    const char* others = resumes_ ? ", choose another `out`, or add --restart to start over" : " to branch from there";
    throw SharedInputError(fmt::format("{}; undo that change{}", error.what(), others));
  }
}

}  // namespace lathe
