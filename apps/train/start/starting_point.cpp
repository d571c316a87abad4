#include "apps/train/start/starting_point.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "apps/terminal.h"
#include "apps/train/default_rates.h"
#include "apps/train/start/branch.h"
#include "apps/train/start/place.h"
#include "apps/train/start/tokenizer_match.h"
#include "dist/comm/agree.h"
#include "runtime/base/integer.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

// Release 0.1.0 turned a token budget into steps, whatever batch sizes had come before. Such a run keeps that length.
void keep_length_in_steps(const EarlierRun& earlier, RunConfig& config) {
  const TrainConfig& before = earlier.config.train;
  const RunPosition& at = earlier.checkpoint->run().position;
  if (before.tokens || before.steps != config.train.steps || at.tokens == at.step * before.tokens_per_step()) return;
  config.train.tokens.reset();
  config.resolved.find("train")->set("tokens", {});
}

// A key's `fraction` is of the steps from the optimizer's first to the run's last. Under a token budget they are of the
// run's first batch size, unless it has a ramp or a later optimizer. A new size then moves no key.
void fit_key_schedules(const RunPosition& at, RunConfig& config) {
  const TrainConfig& train = config.train;
  int64_t steps = 0;
  if (at.optimizer_from_step > 0) {
    steps = std::max<int64_t>(
        train.steps_from(at.optimizer_from_step, at.optimizer_from_tokens) - at.optimizer_from_step, 1);
  } else if (train.tokens && !train.batch_ramp && at.first_step_tokens > 0) {
    steps = ceil_div(*train.tokens, at.first_step_tokens);
  } else {
    return;
  }
  Section keys(config.given_optimizer, "optimizer");
  config.optimizer = read_optimizer_config(keys, steps);
  config.resolved.set("optimizer", keys.resolved());
}

RunPosition with_new_optimizer(RunPosition at) {
  at.optimizer_from_step = at.step;
  at.optimizer_from_tokens = at.tokens;
  return at;
}

// A run that has trained without validation data so far may continue without it.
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

StartingPoint::StartingPoint(RunConfig& config, const RunFolder& folder, bool restart, Communicator& world)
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

void StartingPoint::settle(RunData& data, bool force) {
  const EarlierRun* source = source_ ? &*source_ : nullptr;
  if (!resumes_ || source->checkpoint->run().data_checksums != data.checksums()) require_held_out(config_, data);
  require_validation_data(config_, resumes_ ? source : nullptr);
  if (resumes_ && !force) keep_length_in_steps(*source, config_);
  if (unsaved_) keep_default_rates(unsaved_->config, config_);
  if (source != nullptr) keep_default_rates(source->config, config_);
  if (parent_) why_afresh_ = why_state_does_not_fit(source->config, config_);
  if (source != nullptr) {
    const RunPosition& at = source->checkpoint->run().position;
    fit_key_schedules(why_afresh_ ? with_new_optimizer(at) : at, config_);
  }
  if (resumes_ || unsaved_) changes_ = check_changes(resumes_ ? *source : *unsaved_, config_, data, force);
  if (parent_) {
    changes_ = list_changes(source->config, config_);
    std::ranges::copy(list_data_changes(*source->checkpoint, data), std::back_inserter(changes_));
  }
  position_ = take_up_place(source, resumes_, config_, data.training);
  if (why_afresh_) position_ = with_new_optimizer(position_);
  if (source_ || config_.init_from) check_tokenizer();
}

// The data that a checkpoint was trained on needs no check.
void StartingPoint::check_tokenizer() const {
  const DataConfig& data = config_.data;
  std::vector<FileSet> sets;
  if (!source_ || std::ranges::any_of(changes_, [](const std::string& key) { return key.starts_with("data."); })) {
    sets = data.mixture;
    if (!data.train.patterns.empty()) sets.push_back(data.train);
    sets.insert(sets.end(), data.val.begin(), data.val.end());
  }
  require_own_tokenizer(source_ ? &*source_->checkpoint : nullptr, config_, sets);
}

void StartingPoint::check_weights(const Registry& registry) {
  if (config_.init_from && !source_) imported_ = open_initial_weights(config_, registry);
}

void StartingPoint::load(Weights& weights, Optimizer& optimizer) {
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
    for (const std::string& change : changes_) print_line("  " + change);
  } else if (unsaved_) {
    print_line(config_.out + " has no checkpoint, so the run starts again from step 1");
  }
  if (why_afresh_) {
    warn(fmt::format(
        "the branch keeps the weights, but all optimizer state starts afresh, since {}. Bias corrections and "
        "scheduled keys begin again at step {}; the learning rate's schedule goes on",
        *why_afresh_, position_.step + 1));
  }
  source_.reset();
  imported_.reset();
}

void StartingPoint::restore(Weights& weights, Optimizer& optimizer) const {
  const char* others = resumes_ ? ", choose another `out`, or add --restart to start over" : " to branch from there";
  try {
    source_->checkpoint->restore(weights);
    if (resumes_)
      others =
          ", add --restart to start over, or keep only the weights: give another `out`, and this run as "
          "train.resume_from";
    if (!why_afresh_) source_->checkpoint->restore(optimizer, weights.registry());
  } catch (const SharedInputError& error) {
    throw SharedInputError(fmt::format("{}; undo that change{}", error.what(), others));
  }
}

}  // namespace lathe
