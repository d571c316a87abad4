// lathe train: checks everything that can be checked, only then touches the run folder, and hands over to the loop.
// Every rank runs all of it. What may fail on some ranks alone is wrapped in agree(), so that they all stop together.
#include "apps/commands/command.h"
#include "apps/ranks.h"
#include "apps/terminal.h"
#include "apps/train/log/summary.h"
#include "apps/train/run.h"
#include "apps/train/memory.h"
#include "apps/train/signals.h"
#include "apps/train/start/branch.h"
#include "apps/train/start/init_from.h"
#include "apps/train/start/requeue.h"
#include "apps/train/start/resume.h"
#include "apps/train/start/starting_point.h"
#include "apps/train/start/tokenizer_match.h"
#include "apps/train/stop_file.h"
#include "dist/zero/scratch.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/cuda/fast_paths/choices.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/host/parallel.h"
#include "runtime/nan_check.h"

namespace lathe {
namespace {

void say_nothing_to_do(const RunConfig& config, const RunFolder& folder, int64_t step) {
  if (folder.has_status(RunStatus::running) || folder.has_status(RunStatus::failed)) {  // after its last save
    folder.set_status(RunStatus::stopped);
  }
  if (step >= config.train.steps) {
    print_line(fmt::format("{} is already finished, at step {}; add --restart to train it again", config.out, step));
  } else {
    print_line(fmt::format(
        "{} is already at step {} of {}; raise train.stop_after, or set it to null, to continue, or add --restart",
        config.out, step, config.train.steps));
  }
}

void warn_unless_exportable(const ModelConfig& model) {
  try {
    hf_family_of(model);
  } catch (const InputError& error) {
    warn(fmt::format("`lathe export` will refuse this model: {}", error.what()));
  }
}

// Only rank 0 reads the log and the status.
bool first_rank_finds(Communicator& world, FunctionRef<bool()> condition) {
  bool holds = false;
  on_first_rank(world, [&] { holds = condition(); });
  return !from_first_rank(world, holds ? "yes" : "").empty();
}

// What the clock or a cache says can differ between two runs, so reproducible mode asks neither.
void keep_kernel_choices(const RunConfig& config, const RunFolder& folder, const StartingPoint& from) {
  cuda::ChoiceSettings settings{.run = folder.kernel_choices_path(), .may_time = !config.dist.reproducible};
  if (from.parent()) settings.parent = RunFolder(run_folder_of(*from.parent())).kernel_choices_path();
  cuda::set_choice_settings(settings);
}

void record_failure(const RunFolder& folder) {
  try {
    if (folder.has_status(RunStatus::running)) folder.set_status(RunStatus::failed);
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

class TrainCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positional("CONFIG", config_path_, "A YAML file");
    arguments.overrides(overrides_, "Changes to it, as in optimizer.lr=3e-3");
    arguments.flag("--restart", restart_, "Delete the run in `out` and start over");
    arguments.flag("--force", force_, "Continue the run in `out` although its settings or data differ");
    arguments.option("--gpus", gpus_, between(0, 1024),
                     "Start one rank for each of this many GPUs, without a launcher");
    arguments.option("--trace", trace_path_,
                     "Write the first steps' ops to this file, for Perfetto or chrome://tracing");
    arguments.option("--trace-steps", trace_steps_, between(1, 1000), "How many steps to trace; by default 10");
    arguments.flag("--find-nan", find_nan_, "Check every op, and stop at the first that yields NaN or an infinity");
  }

  void run() override {
    if (trace_steps_ && !trace_path_) reject("--trace-steps needs --trace FILE");
    survive_failed_writes();
    catch_stop_request();
    Ranks::run(static_cast<int>(gpus_), [this](Ranks& ranks) { train(ranks); });
  }

 private:
  void train(Ranks& ranks) const {
    const Stopwatch since_launch;
    RunConfig config = load_run_config(config_path_, overrides_, !restart_);
    const int64_t trace_steps = trace_path_ ? trace_steps_.value_or(10) : 0;
    Device& device = ranks.join(config, config.out,
                                {{"--restart", restart_ ? "given" : "absent"},
                                 {"--force", force_ ? "given" : "absent"},
                                 {"--trace-steps", std::to_string(trace_steps)}});
    Communicator& world = ranks.world();
    const auto trace = trace_path_ ? std::make_unique<StepTrace>(*trace_path_, trace_steps, world) : nullptr;
    RunFolder folder(config.out);
    const bool restarts = restart_ && !is_requeued_onto(folder, world);
    if (restart_ && !restarts) print_line("this job has been requeued, so it goes on with the run that it began");
    RunData data;
    agree(world, [&] {
      settle_batch(config, world.size());
      use_kept_tokenizer(config, restarts);
      data = open_data_to_train(config, restarts);
    });
    require_same(world, data.checksums(), "those are checksums, so give all ranks the same data");

    // Is there a run to continue, and is it this one?
    on_first_rank(world, [&] { folder.claim(); });
    const auto stop_file = ranks.is_first() ? std::make_unique<StopFileWatch>(folder.path()) : nullptr;
    StartingPoint from(config, folder, restarts, world);
    // A run keeps its precision on another device.
    if (config.train.precision == PrecisionChoice::automatic) config.train.precision = from.precision();
    Precision precision;
    std::vector<std::string> changes;
    agree(world, [&] {
      precision = settle_precision(config, device.kind());
      changes = from.settle(config, data, force_);
      require_own_tokenizer(from, config, changes);
    });
    const RunPosition& position = from.position();
    const bool is_at_end = position.step >= config.train.steps;
    const bool owes_validation = from.resumes() && !data.validation.empty() && first_rank_finds(world, [&] {
                                   return MetricsLog::awaits_validation(folder, position.step, is_at_end);
                                 });
    // Only the trainer declares a run finished, since it has to look at the weights for that.
    const bool owes_ending =
        is_at_end && !first_rank_finds(world, [&] { return folder.has_status(RunStatus::finished); });
    if (position.step >= config.train.last_step() && !owes_validation && !owes_ending) {
      if (trace) warn("no step is taken, so no trace is written");
      return on_first_rank(world, [&] { say_nothing_to_do(config, folder, position.step); });
    }

    // Declaring the model and planning its shards allocate nothing, so its size is checked first.
    Weights weights;
    Transformer model(config.model, weights);
    model.set_recompute(config.train.recompute);
    ShardPlan plan;
    std::string memory;
    agree(world, [&] {
      from.check_weights(weights.registry());
      plan = plan_shards(weights.registry(), config.optimizer, config.dist, world.size());
      const CostOptions options{precision, config.train.micro_batches(), world.has_reduce()};
      memory = check_memory(
          config, rank_costs(weights.registry(), plan, options), ranks.sharing_memory(), precision.compute, device,
          update_scratch_bytes(weights.registry(), config.optimizer, plan, device.kind(), thread_count()));
    });
    if (ranks.is_first())
      print_raw(describe_run(config, data, position, weights.registry(), device, world, plan, memory));
    warn_unless_exportable(config.model);
    DataParallel parallel(weights, world, std::move(plan), device, precision);
    Optimizer optimizer(config.optimizer, weights, config.seed);
    from.load(weights, optimizer, changes);
    // Large data is checked only as it is read, so one batch is tried before anything is deleted.
    Batch probe;
    agree(world, [&] {
      const int64_t rows = config.train.micro_batch_size;
      probe = read_batch(*data.training.source, data.training.order, position.samples, rows);
      for (const int64_t j : parallel.share_of(config.train.micro_batches())) {
        read_batch(*data.training.source, data.training.order, position.samples + j * rows, rows);
      }
    });

    catch_stop_signals();
    on_first_rank(world, [&] {
      if (restarts) folder.clear();
      const int64_t steps = std::max(config.train.steps, position.step);
      const int64_t tokens = position.tokens + (steps - position.step) * config.train.tokens_per_step();
      folder.begin(config.yaml(), {position.step, &device, &world, data.sources(), changes, this_job(), steps, tokens});
      folder.keep_tokenizer(config.data.tokenizer);
      if (from.parent()) inherit_metrics(*from.parent(), position.step, folder);
    });
    try {
      folder.require_shared(world);
      keep_kernel_choices(config, folder, from);
      if (from.parent()) {  // from here on, the branch needs nothing of its parent
        folder.checkpoints().save({position, config.yaml(), data.checksums()}, weights, optimizer, 1, &parallel);
      }
      ranks.relay_warnings();
      const auto nan_check = find_nan_ ? std::make_unique<NanCheck>() : nullptr;
      Trainer trainer({config, data, folder, model, weights, optimizer, parallel, ranks, probe, trace.get()}, position,
                      since_launch);
      if (owes_validation) trainer.catch_up_on_validation();
      trainer.run();
      if (const auto paths = cuda::fast_paths_taken(); !paths.empty()) {
        print_line("fast paths taken: " + join_words(paths, "and"));
      }
    } catch (const std::exception&) {
      if (trace) trace->finish_after_failure();
      record_failure(folder);
      throw;
    }
  }

  std::string config_path_;
  std::vector<std::string> overrides_;
  bool restart_ = false;
  bool force_ = false;
  bool find_nan_ = false;
  int64_t gpus_ = 0;
  std::optional<std::string> trace_path_;
  std::optional<int64_t> trace_steps_;
};

}  // namespace

std::unique_ptr<Command> make_train_command() { return std::make_unique<TrainCommand>(); }

}  // namespace lathe
