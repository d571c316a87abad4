#include "apps/train/start/starting_point.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "apps/terminal.h"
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

// Under a token budget, a key's `fraction` is of the steps at the first batch size. A new size then moves no key.
void keep_key_schedules(const EarlierRun& earlier, RunConfig& config) {
  const int64_t first_step_tokens = earlier.checkpoint->run().position.first_step_tokens;
  if (!config.train.tokens || first_step_tokens == 0) return;
  Section keys(config.given_optimizer, "optimizer");
  config.optimizer = read_optimizer_config(keys, ceil_div(*config.train.tokens, first_step_tokens));
  config.resolved.set("optimizer", keys.resolved());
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
  if (source != nullptr) keep_key_schedules(*source, config_);
  if (resumes_ || unsaved_) changes_ = check_changes(resumes_ ? *source : *unsaved_, config_, data, force);
  if (parent_) {
    changes_ = list_changes(source->config, config_);
    std::ranges::copy(list_data_changes(*source->checkpoint, data), std::back_inserter(changes_));
  }
  position_ = take_up_place(source, resumes_, config_, data.training);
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
  require_own_tokenizer(source_ ? source_->checkpoint->folder() : std::filesystem::path(*config_.init_from), config_,
                        sets);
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
