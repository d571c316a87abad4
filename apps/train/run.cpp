#include "apps/train/run.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "apps/terminal.h"
#include "runtime/base/require.h"
#include "runtime/tape.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

std::optional<double> total_peak_flops(Communicator& world, std::optional<double> mine) {
  const std::vector<double> peaks = gather_values(world, mine.value_or(0));
  if (std::ranges::min(peaks) == 0) return std::nullopt;
  return std::accumulate(peaks.begin(), peaks.end(), 0.0);
}

std::vector<RowRange> rows_of(const std::vector<int64_t>& micro_batches, int64_t size) {
  std::vector<RowRange> rows;
  rows.reserve(micro_batches.size());
  for (const int64_t j : micro_batches) rows.push_back({j * size, size});
  return rows;
}

}  // namespace

Trainer::Trainer(const TrainingParts& parts, const RunPosition& position, Stopwatch since_launch)
    : config_(parts.config),
      train_(config_.train),
      data_(parts.data),
      folder_(parts.folder),
      model_(parts.model),
      weights_(parts.weights),
      optimizer_(parts.optimizer),
      parallel_(parts.parallel),
      ranks_(parts.ranks),
      trace_(parts.trace),
      world_(ranks_.world()),
      device_(model_.device()),
      peak_flops_(total_peak_flops(
          world_, train_.peak_flops ? train_.peak_flops : device_.peak_flops(weights_.store().dtype()))),
      position_(position),
      saved_step_(position.step),
      may_have_spare_checkpoint_(position.step > 0),
      share_(parallel_.share_of(train_.micro_batches())),
      probe_(parts.probe),
      loader_(*data_.training.source, data_.training.order, position.samples, train_.batch_size,
              rows_of(share_, train_.micro_batch_size)),
      checkpoints_(folder_.checkpoints().keeping_every(train_.keep_every)),
      stop_(world_, since_launch, train_.max_minutes),
      progress_(position.step, train_.last_step(), train_.steps) {
  on_first_rank(world_, [&] { log_.emplace(folder_, position.step); });
}

void Trainer::run() {
  device_.allocator().release_cached();  // what start-up used for staging
  device_.allocator().reset_peak();
  if (trace_ != nullptr) trace_->start(device_);

  while (position_.step < train_.last_step() && !stop_.is_signalled()) {
    StepMetrics metrics = train_step();
    if (is_due(train_.eval_every) && !data_.validation.empty() && !has_diverged()) {
      metrics.validation = evaluate().value_or(ValidationLosses{});
      metrics.validation_pending = owes_validation_;
    }
    if (log_) log_->write(metrics);
    progress_.show(metrics);
    if (metrics.update.skipped) skip_or_stop(metrics);
    drop_spare_checkpoint();
    const bool goes_on = position_.step < train_.last_step();
    if (goes_on && (is_due(train_.checkpoint_every) || is_due(train_.keep_every))) save();
    if (trace_ != nullptr) trace_->count_step();
    ranks_.relay_warnings();
    if (stop_.is_out_of_time()) break;
  }
  if (!stop_.cause().empty()) save();  // there may be only seconds left
  // No gradient follows the last update to show what it did. A run that may skip steps has a later start to decide.
  const std::string ruin = find_ruin();
  if (!ruin.empty() && (position_.step >= train_.steps || train_.max_skipped_steps == 0)) stop_for(ruin);
  save();
  if (ruin.empty()) drop_spare_checkpoint();
  if (trace_ != nullptr) trace_->finish();
  finish();
}

StepMetrics Trainer::train_step() {
  const Span span("step");
  const Stopwatch step_time;
  const int64_t step = position_.step + 1;

  // This rank's share of the batch goes to the device at once, as [micro-batches, B, T].
  const Batch batch = next_batch();
  const Shape shape{std::ssize(share_), train_.micro_batch_size, train_.seq_len};
  const Tensor inputs = Tensor::from_ints(device_, shape, batch.inputs);
  const Tensor targets = Tensor::from_ints(device_, shape, batch.targets);

  // Forward and backward. Gradients add up over the micro-batches of all ranks, scaled so that their sum is the
  // batch's mean.
  const int64_t micro_batches = train_.micro_batches();
  const std::vector<float> figures = parallel_.backward(micro_batches, [&](int64_t j) {
    const int64_t i = std::ranges::lower_bound(share_, j) - share_.begin();
    Tape tape(1.0f / static_cast<float>(micro_batches));
    tape.promise_backward();
    const Objective objective = model_.objective(inputs.at(i), targets.at(i));
    tape.backward(objective.total);
    return objective.figures();
  });
  StepMetrics metrics;
  const StepSummary summary = summarize_step(figures, config_.model);
  metrics.loss = summary.cross_entropy;
  if (config_.model.moe) metrics.routing = summary;

  // Clip and update. A gradient that is not finite changes nothing.
  const Stopwatch optimizer_time;
  const double lr_factor = next_lr_factor();
  const bool wants_param_metrics = train_.param_metrics_every > 0 && step % train_.param_metrics_every == 0;
  metrics.update =
      optimizer_.step({.lr_factor = lr_factor, .grad_clip = train_.grad_clip, .param_metrics = wants_param_metrics});
  if (!metrics.update.skipped) model_.rebalance(summary);
  device_.synchronize();
  metrics.optimizer_ms = 1e3 * optimizer_time.seconds();
  metrics.step_ms = 1e3 * step_time.seconds();

  advance_position(metrics.update.skipped);
  metrics.step = step;
  metrics.tokens = position_.tokens;
  metrics.epoch = data_.training.order.epoch_at(position_.samples - 1) + 1;
  metrics.lr = lr_factor * config_.optimizer.main.lr;
  add_speed_and_memory(metrics);
  return metrics;
}

double Trainer::next_lr_factor() const {
  if (!train_.tokens) return config_.schedule.factor(position_.step + 1);
  const auto in_first_steps = [&](int64_t tokens) {
    return static_cast<double>(tokens) / static_cast<double>(position_.first_step_tokens);
  };
  return config_.schedule.factor_between(in_first_steps(position_.tokens),
                                         in_first_steps(position_.tokens + train_.tokens_per_step()));
}

void Trainer::advance_position(bool has_skipped) {
  loss_is_finite_.reset();
  ++position_.step;
  position_.samples += train_.batch_size;
  position_.tokens += train_.tokens_per_step();
  position_.skipped_in_a_row = has_skipped ? position_.skipped_in_a_row + 1 : 0;
}

void Trainer::add_speed_and_memory(StepMetrics& metrics) const {
  metrics.tokens_per_s = 1e3 * static_cast<double>(train_.tokens_per_step()) / metrics.step_ms;
  if (peak_flops_) {
    metrics.mfu = metrics.tokens_per_s * training_flops_per_token(config_.model, train_.seq_len) / *peak_flops_;
  }
  metrics.peak_memory_bytes = std::ranges::max(gather_values(world_, device_.allocator().stats().peak_bytes_in_use));
}

// Bad data may turn up deep into a run, and on one rank. The steps before it are sound, so they are kept.
Batch Trainer::next_batch() {
  const Span span("next_batch");
  Batch batch;
  try {
    agree(world_, [&] { batch = loader_.next(); });
  } catch (const SharedInputError& error) {
    save();
    throw SharedInputError(fmt::format("{}: {}", config_.data.train.where, error.what()));
  }
  return batch;
}

bool Trainer::is_due(int64_t interval) const {
  return position_.step == train_.steps || (interval > 0 && position_.step % interval == 0);
}

// A stop signal may come with only seconds to spare, so it does not wait for a validation to end.
std::optional<ValidationLosses> Trainer::evaluate() {
  const Span span("validation");
  progress_.show_activity("evaluating");
  std::optional<ValidationLosses> losses =
      validate(model_, data_.validation, train_.micro_batch_size, &parallel_, [this] { return stop_.is_signalled(); });
  owes_validation_ = !losses;
  if (losses) loss_is_finite_ = std::isfinite(losses->front().second);
  return losses;
}

void Trainer::catch_up_on_validation() {
  if (const std::optional<ValidationLosses> losses = evaluate()) {
    if (log_) log_->complete_validation(*losses);
    progress_.show(position_.step, *losses);
  }
}

void Trainer::skip_or_stop(const StepMetrics& metrics) const {
  const std::string problem = fmt::format("step {}: the gradient of {} is not finite (loss {:.4g})", metrics.step,
                                          metrics.update.non_finite_param, metrics.loss);
  if (!has_diverged()) {
    warn(fmt::format("{}; skipped the update ({} in a row, of at most {})", problem, position_.skipped_in_a_row,
                     train_.max_skipped_steps));
    return;
  }
  diverge(fmt::format(
      "{}, so the run has diverged. It never reached the weights, and {}. Lower optimizer.lr and add --restart or "
      "--force, or allow more than {} such steps in a row with train.max_skipped_steps. --find-nan names the op where "
      "it starts",
      problem, from_first_rank(world_, way_back()), train_.max_skipped_steps));
}

// What shows that the present weights are of no use; empty if nothing does.
std::string Trainer::find_ruin() {
  if (position_.step == 0) return "";
  std::string param;
  for (const Shard& shard : weights_.store().shards()) {
    const Tensor& values = shard.value();
    if (values.numel() == 0 || std::isfinite(reduced(values, Reduction::sum_squares, 0).item())) continue;
    param = weights_.registry().params()[shard.param].name;
    break;
  }
  param = std::ranges::max(world_.all_gather(param));
  if (!param.empty()) return "the norm of " + param + " is not finite";

  if (!loss_is_finite_) {  // finite weights can still overflow
    const Shape shape{train_.micro_batch_size, train_.seq_len};
    const std::vector<float> losses = parallel_.forward(1, [&](int64_t /*j*/) {
      return model_.loss(Tensor::from_ints(device_, shape, probe_.inputs),
                         Tensor::from_ints(device_, shape, probe_.targets));
    });
    loss_is_finite_ = std::isfinite(losses.front());
  }
  return *loss_is_finite_ ? "" : "the loss is not finite";
}

void Trainer::stop_for(const std::string& ruin) const {
  diverge(
      fmt::format("after step {} {}, so the run has diverged, and {}. Lower optimizer.lr and add --restart or --force",
                  position_.step, ruin, from_first_rank(world_, way_back())));
}

void Trainer::diverge(const std::string& message) const {
  on_first_rank(world_, [&] { folder_.set_status(RunStatus::diverged); });
  if (trace_ != nullptr) trace_->finish();
  throw SharedFailure(message);
}

std::string Trainer::way_back() const {
  if (saved_step_ == 0) return "nothing was saved";
  const std::string newest = checkpoints_.path_of(saved_step_).string();
  if (saved_step_ < last_update()) return newest + " is intact";
  const std::optional<int64_t> earlier = checkpoints_.step_before(last_update());
  return fmt::format("{} holds the weights that gave it{}", newest,
                     earlier ? fmt::format("; to go back, remove the checkpoints after step {}", *earlier) : "");
}

// The metrics reach the disk first: a checkpoint must never be ahead of them. Only the next gradient can show that the
// last update has ruined the weights, so until then a checkpoint from before it is spared.
void Trainer::save() {
  if (position_.step == saved_step_) return;
  const Span span("save");
  progress_.show_activity("saving");
  on_first_rank(world_, [&] { log_->sync(); });
  const RunRecord record{position_, config_.yaml(), data_.checksums()};
  checkpoints_.sparing_one_before(last_update()).save(record, weights_, optimizer_, train_.keep_last, &parallel_);
  saved_step_ = position_.step;
  may_have_spare_checkpoint_ = true;
}

void Trainer::drop_spare_checkpoint() {
  if (!may_have_spare_checkpoint_ || position_.skipped_in_a_row > 0) return;
  on_first_rank(world_, [&] { checkpoints_.prune(train_.keep_last); });
  may_have_spare_checkpoint_ = false;
}

void Trainer::finish() {
  const bool is_finished = position_.step >= train_.steps && !owes_validation_;
  on_first_rank(world_, [&] { folder_.set_status(is_finished ? RunStatus::finished : RunStatus::stopped); });

  const std::string saved = saved_step_ > 0 ? "saved " + checkpoints_.path_of(saved_step_).string() : "nothing to save";
  if (!is_finished && !stop_.cause().empty()) {
    progress_.close(fmt::format("stopped by {} after step {}; {}. Run the same command to continue", stop_.cause(),
                                position_.step, saved));
  } else if (position_.step < train_.steps) {
    progress_.close(fmt::format("stopped after step {} of {}; {}. Run again without train.stop_after to continue",
                                position_.step, train_.steps, saved));
  } else {
    progress_.close(fmt::format("finished in {}; {}", format_duration(progress_.seconds()), saved));
  }
}

}  // namespace lathe
