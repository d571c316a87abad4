#include "apps/train/run.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "apps/train/diagnostics.h"
#include "apps/train/log/metrics.h"
#include "apps/train/saver.h"
#include "apps/train/step.h"
#include "apps/train/stop.h"
#include "model/cost.h"
#include "runtime/base/require.h"
#include "runtime/nan_check.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// Absent unless every rank knows its own.
std::optional<double> total_peak_flops(const Session& session) {
  std::optional<double> mine = session.config.train.peak_flops;
  if (!mine) mine = session.device().peak_flops(session.weights.store().dtype());
  const std::vector<double> peaks = session.world.all_gather(mine.value_or(0));
  if (std::ranges::min(peaks) == 0) return std::nullopt;
  return std::accumulate(peaks.begin(), peaks.end(), 0.0);
}

class Trainer {
 public:
  explicit Trainer(Startup& start) : start_(start) {
    on_first_rank(world_, [&] { log_.emplace(start_.folder, position_.step); });
  }

  void run() {
    try {
      train();
    } catch (const std::exception&) {
      saver_.wait_after(current_failure());
      throw;
    }
  }

 private:
  void train() {
    if (start_.owes_validation) catch_up_on_validation();
    Device& device = session_.device();
    device.allocator().release_cached();  // start-up's staging buffers
    device.allocator().reset_peak();
    if (trace_) trace_->start(device);

    while (position_.step < train_.last_step() && !stop_.is_signalled()) {
      StepMetrics metrics = take_step();
      if (is_due(train_.eval_every) && !data_.validation.empty() && !has_diverged()) {
        metrics.validation = evaluate().value_or(ValidationLosses{});
        metrics.validation_pending = validation_was_cut_short_;
      }
      if (log_) log_->write(metrics);
      progress_.show(metrics);
      if (metrics.update.skipped) report_skipped_step(metrics);
      saver_.after_step();
      if (trace_) trace_->count_step();
      start_.ranks.relay_warnings();
      if (stop_.is_out_of_time()) break;
    }
    save_last_weights();
    if (trace_) trace_->finish();
    finish();
  }

  StepMetrics take_step() {
    const Stopwatch step_time;
    const int64_t batch_size = batch_sizes_.after(position_.tokens);
    const int64_t tokens = batch_size * train_.seq_len;
    const auto ends_period = [step = position_.step + 1](int64_t every) { return every > 0 && step % every == 0; };
    const bool logs_params = ends_period(train_.param_metrics_every);
    const bool diagnoses = ends_period(train_.diagnostics_every);
    StepOptions options{.lr_factor = next_lr_factor(config_.schedule, tokens),
                        .grad_clip = train_.grad_clip,
                        .param_metrics = logs_params || diagnoses};
    if (config_.fallback_schedule) options.fallback_lr_factor = next_lr_factor(*config_.fallback_schedule, tokens);
    const Batch batch = next_batch();

    const Stopwatch measuring_time;  // step_ms leaves it out, as it does validation
    const BatchMeasures measures = diagnoses ? measure_batch(session_, batch, batch_size) : BatchMeasures();
    const double measuring_seconds = measuring_time.seconds();
    const StepOutcome outcome = step(session_, batch, batch_size / train_.micro_batch_size, options);
    const double seconds = step_time.seconds() - measuring_seconds;

    loss_is_finite_.reset();
    ++position_.step;
    position_.samples += batch_size;
    position_.tokens += tokens;
    position_.skipped_in_a_row = outcome.update.skipped ? position_.skipped_in_a_row + 1 : 0;
    StepMetrics metrics = metrics_of(outcome, options, tokens, seconds);
    if (diagnoses) metrics.diagnostics = diagnose_step(session_, measures, outcome.update);
    if (!logs_params) metrics.update.params.clear();
    return metrics;
  }

  // Bad data may turn up late in a run, and on one rank only. The steps before it are sound, so they are saved.
  Batch next_batch() {
    const Span span("next_batch");
    Batch batch;
    try {
      agree(world_, [&] { batch = loader_.next(); });
    } catch (const SharedInputError& error) {
      saver_.save_now();
      throw SharedInputError(fmt::format("{}: {}", config_.data.train.where, error.what()));
    }
    return batch;
  }

  // Under a token budget, the schedule counts in steps of the run's first train.batch_size.
  double next_lr_factor(const Schedule& schedule, int64_t step_tokens) const {
    if (!train_.tokens) return schedule.factor(position_.step + 1);
    const auto in_first_steps = [&](int64_t tokens) {
      return static_cast<double>(tokens) / static_cast<double>(position_.first_step_tokens);
    };
    return schedule.factor_between(in_first_steps(position_.tokens), in_first_steps(position_.tokens + step_tokens));
  }

  StepMetrics metrics_of(const StepOutcome& outcome, const StepOptions& options, int64_t tokens, double seconds) const {
    StepMetrics metrics;
    metrics.step = position_.step;
    metrics.tokens = position_.tokens;
    metrics.epoch = data_.training.order.epoch_at(position_.samples - 1) + 1;
    metrics.loss = outcome.statistics.cross_entropy;
    metrics.head_z_loss = outcome.statistics.head_z;
    metrics.mtp_loss = outcome.statistics.mtp;
    for (const std::vector<float>& layer : outcome.statistics.max_logits) {
      metrics.max_logit = std::max<double>(metrics.max_logit.value_or(-INFINITY), std::ranges::max(layer));
    }
    if (config_.model.moe) metrics.routing = outcome.statistics;
    if (config_.dist.expert_parallel > 1)
      metrics.expert_waves = std::ranges::max(world_.all_gather(session_.parallel->most_waves()));
    metrics.lr = options.lr_factor * config_.optimizer.main.lr;
    if (options.fallback_lr_factor) metrics.fallback_lr = *options.fallback_lr_factor * config_.optimizer.fallback->lr;
    metrics.update = outcome.update;
    metrics.step_ms = 1e3 * seconds;
    metrics.optimizer_ms = 1e3 * outcome.optimizer_seconds;
    metrics.tokens_per_s = static_cast<double>(tokens) / seconds;
    if (peak_flops_) {
      metrics.mfu = metrics.tokens_per_s * training_flops_per_token(config_.model, train_.seq_len) / *peak_flops_;
    }
    const MemoryStats memory = session_.device().allocator().stats();
    metrics.peak_memory_bytes = std::ranges::max(world_.all_gather(memory.peak_bytes_in_use));
    return metrics;
  }

  bool is_due(int64_t interval) const {
    return position_.step == train_.steps || (interval > 0 && position_.step % interval == 0);
  }

  // A stop signal may leave only seconds, so it cuts a validation short. The next start then repeats that.
  std::optional<ValidationLosses> evaluate() {
    const Span span("validation");
    progress_.show_activity("evaluating");
    std::optional<ValidationLosses> losses =
        validate(session_, data_.validation, data_.choices, [this] { return stop_.is_signalled(); });
    validation_was_cut_short_ = !losses;
    // A finite loss proves nothing, since it may be that of averaged weights.
    if (losses && !std::isfinite(losses->front().second)) loss_is_finite_ = false;
    return losses;
  }

  void catch_up_on_validation() {
    if (const std::optional<ValidationLosses> losses = evaluate()) {
      if (log_) log_->complete_validation(*losses);
      progress_.show(position_.step, *losses);
    }
  }

  bool has_diverged() const { return position_.skipped_in_a_row > train_.max_skipped_steps; }

  void report_skipped_step(const StepMetrics& metrics) {
    const std::string problem = fmt::format("step {}: the gradient of {} is not finite (loss {:.4g})", metrics.step,
                                            metrics.update.non_finite_param, metrics.loss);
    if (!has_diverged()) {
      return warn(fmt::format("{}; skipped the update ({} in a row, of at most {})", problem,
                              position_.skipped_in_a_row, train_.max_skipped_steps));
    }
    diverge(fmt::format(
        "{}, so the run has diverged. It never reached the weights, and {}. Lower optimizer.lr and add --restart or "
        "--force, or allow more than {} such steps in a row with train.max_skipped_steps. --find-nan names the op "
        "where it starts",
        problem, saver_.describe_way_back(), train_.max_skipped_steps));
  }

  // Names what is not finite about the present weights: a parameter's norm or the loss. Empty if they are sound.
  std::string find_non_finite() {
    if (position_.step == 0) return "";
    int param = -1;
    for (const Shard& shard : session_.weights.store().shards()) {
      const Tensor& values = shard.value();
      if (values.numel() == 0 || std::isfinite(reduced(values, Reduction::sum_squares, 0).item())) continue;
      param = shard.param;
      break;
    }
    param = std::ranges::max(world_.all_gather(param));
    if (param >= 0) return "the norm of " + session_.weights.registry().params()[param].name;

    if (!loss_is_finite_) loss_is_finite_ = std::isfinite(mean_loss(session_, start_.probe).value());
    return *loss_is_finite_ ? "" : "the loss";
  }

  [[noreturn]] void diverge(const std::string& message) const {
    on_first_rank(world_, [&] { start_.folder.set_status(RunStatus::diverged); });
    if (trace_) trace_->finish();
    throw SharedFailure(message);
  }

  // No gradient follows the last update, so the weights are checked directly. If the run may skip steps and has some
  // left, its next start decides whether it has diverged.
  void save_last_weights() {
    if (!stop_.cause().empty()) saver_.save_now();  // there may be only seconds left
    const std::string bad = find_non_finite();
    if (!bad.empty() && (position_.step >= train_.steps || train_.max_skipped_steps == 0)) {
      diverge(fmt::format(
          "after step {} {} is not finite, so the run has diverged, and {}. Lower optimizer.lr and add --restart or "
          "--force",
          position_.step, bad, saver_.describe_way_back()));
    }
    saver_.save_now();
    if (bad.empty()) saver_.drop_backup();
  }

  void finish() {
    const bool is_finished = position_.step >= train_.steps && !validation_was_cut_short_;
    on_first_rank(world_, [&] { start_.folder.set_status(is_finished ? RunStatus::finished : RunStatus::stopped); });

    const std::string saved = saver_.describe_last();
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

  Startup& start_;
  Session& session_ = *start_.session;
  const RunConfig& config_ = start_.config;
  const TrainConfig& train_ = config_.train;
  const RunData& data_ = start_.data;
  Communicator& world_ = session_.world;
  std::optional<StepTrace>& trace_ = start_.trace;
  std::optional<double> peak_flops_ = total_peak_flops(session_);

  BatchSizes batch_sizes_ = train_.batch_sizes();
  RunPosition position_ = start_.from->position();
  std::optional<bool> loss_is_finite_;  // absent until a loss of the present weights has been computed
  bool validation_was_cut_short_ = false;
  Loader loader_{*data_.training.source, data_.training.order, position_.samples,
                 [this](int64_t position) { return start_.share_at(position); }};
  std::optional<MetricsLog> log_;  // on rank 0
  StopVote stop_{world_, start_.since_launch, train_.max_minutes};
  Progress progress_{
      position_.step, train_.last_step(), train_.steps, position_.tokens,
      batch_sizes_.tokens_after(position_.tokens, std::max<int64_t>(train_.last_step() - position_.step, 0))};
  Saver saver_{start_, position_, log_, progress_};  // last, because its threads use the others
};

void record_failure(const RunFolder& folder) {
  try {
    if (folder.has_status(RunStatus::running)) folder.set_status(RunStatus::failed);
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

}  // namespace

void run_training(Startup& start) {
  try {
    Session& session = *start.session;
    start.folder.require_shared(session.world);
    if (start.from->parent()) {  // a branch saves at once, and then no longer needs its parent
      start.folder.checkpoints().save({start.from->position(), start.config.yaml(), start.data.checksums()},
                                      session.weights, *session.optimizer, 1, &*session.parallel);
    }
    start.ranks.relay_warnings();
    const auto nan_check = start.options.find_nan ? std::make_unique<NanCheck>() : nullptr;
    Trainer(start).run();
  } catch (const std::exception&) {
    if (start.trace) start.trace->finish_after_failure();
    record_failure(start.folder);
    throw;
  }
}

}  // namespace lathe
