// lathe bench step: a training step's time by op, beside what the machine allows. It runs on random tokens, so it reads
// no data. It writes only a GPU's choices of kernels, to the user's cache.
#include <sys/resource.h>

#include <algorithm>

#include "apps/bench/bench.h"
#include "apps/bench/fast_path_gains.h"
#include "apps/bench/optimizer_bench.h"
#include "apps/bench/step_report.h"
#include "apps/bench/thread_bound.h"
#include "apps/bench/timing.h"
#include "apps/terminal.h"
#include "apps/train/step.h"
#include "dist/launch/launcher.h"
#include "model/cost.h"
#include "optim/rule.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/cpu/processor.h"
#include "runtime/cuda/fast_paths/fast_paths.h"

namespace lathe {
namespace {

// The warm-up steps allocate, fault pages in and set up preconditioners.
constexpr int64_t kWarmUpSteps = 2;
constexpr int64_t kMinSteps = 3;
constexpr int64_t kMaxSteps = 200;
constexpr int64_t kPeaksAtFirst = 20;  // one after each step, and later one after every so many

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

void step_on_random_tokens(Session& session) {
  const RunConfig& config = session.config;
  const TrainConfig& train = config.train;
  if (train.document_mask) session.model.set_document_mask(0);  // among random tokens, any id serves
  const int64_t number = session.optimizer->steps_taken() + 1;
  SyntheticTokens tokens(train.tokens_per_step() + 1, config.model.vocab_size,
                         static_cast<uint64_t>(config.seed) + number);
  const Batch batch = read_batch(tokens, {.seq_len = train.seq_len, .samples = train.batch_size}, 0, train.batch_size);
  const int64_t place = std::min(number, train.steps);
  StepOptions options{.lr_factor = config.schedule.factor(place), .grad_clip = train.grad_clip};
  if (config.fallback_schedule) options.fallback_lr_factor = config.fallback_schedule->factor(place);
  if (step(session, batch, train.micro_batches(), options).update.skipped) {
    throw std::runtime_error(fmt::format("the gradient of step {} is not finite; lower optimizer.lr", number));
  }
}

StepReport profile_steps(const RunConfig& config, Device& device, Precision precision, double seconds) {
  Session session(config);
  session.allocate(device, precision);
  session.weights.initialize(config.seed);
  const int64_t resident_bytes = device.allocator().stats().bytes_in_use;
  device.allocator().reset_peak();
  for (int64_t i = 0; i < kWarmUpSteps; ++i) step_on_random_tokens(session);

  StepReport report;
  report.system_allocations = -device.allocator().stats().system_allocations;
  report.peak_flops = config.train.peak_flops ? config.train.peak_flops : device.peak_flops(precision.compute);
  // A CPU's peak drifts with its clock and its neighbours, so it is measured again between the steps.
  const bool follows_peak = report.peak_flops && !config.train.peak_flops && device.kind() == DeviceKind::cpu;
  std::vector<double> peaks;
  std::vector<SpanEvent> events;
  Profiler profiler(device);
  const int64_t period = std::max<int64_t>(config.optimizer.main.rule->hessian_interval(), 1);  // has one Hessian pass
  for (; report.steps < kMinSteps || (seconds > 0 && report.steps < kMaxSteps) || report.steps % period != 0;
       ++report.steps) {
    report.page_faults -= page_faults();
    seconds -= seconds_of(device, [&] { step_on_random_tokens(session); });
    report.page_faults += page_faults();
    if (follows_peak && (report.steps < kPeaksAtFirst || report.steps % kPeaksAtFirst == 0))
      peaks.push_back(cpu::measure_peak_flops());
    const int64_t earlier = std::ssize(events);
    for (SpanEvent& event : profiler.take_events()) {
      if (event.parent >= 0) event.parent += earlier;
      events.push_back(event);
    }
  }
  const MemoryStats memory = device.allocator().stats();
  report.ops = costs_by_op(events, report.steps);
  report.tokens_per_step = config.train.tokens_per_step();
  report.activation_bytes = memory.peak_bytes_in_use - resident_bytes;
  report.system_allocations += memory.system_allocations;
  report.model_flops =
      training_flops_per_token(config.model, config.train.seq_len) * static_cast<double>(report.tokens_per_step);
  if (follows_peak) report.peak_flops = median_of(peaks);
  return report;
}

// A few steps would either miss a rule's periodic work or be full of it, so such a rule is timed alone.
double mean_update_seconds(OptimizerBench& bench, const RunConfig& config, Device& device, Precision precision,
                           double seconds) {
  Weights weights;
  const Transformer model(config.model, weights);
  weights.allocate(device, precision);
  weights.initialize(config.seed);
  return bench.measure(config.optimizer, {&weights}, seconds)[0].seconds;
}

void time_ops(const BenchStepOptions& options, const RunConfig& config, const Registry& registry, Device& device,
              Precision precision) {
  const int64_t parameters = registry.parameter_count();
  // Measuring the ceilings takes memory, so it comes before the model is allocated.
  OptimizerBench updates(device, precision, config.seed, parameters);
  Ceilings& ceilings = updates.ceilings();
  const double bandwidth = ceilings.memory_bandwidth();
  const StepCost update = updates.predict(config.optimizer, registry);
  device.allocator().release_cached();
  if (!options.json) {
    print_line(fmt::format("{} parameters, {} x {} tokens a step, {}, on {}", format_count(parameters),
                           config.train.batch_size, config.train.seq_len, name_of(precision), device.description()));
    print_line(fmt::format("measured ceilings: {:.1f} GFLOP/s in {} matmuls, {:.1f} GB/s of memory traffic\n",
                           ceilings.matmul_speed() / 1e9, name_of(precision.compute), bandwidth / 1e9));
  }

  StepReport report = profile_steps(config, device, precision, options.seconds);
  device.allocator().release_cached();
  for (OpCost& op : report.ops) {
    if (op.name == "optimizer") {
      if (update.cycle.period > 1)
        op.seconds = mean_update_seconds(updates, config, device, precision, options.seconds);
      op.floor_seconds = update.floor_seconds;
      op.is_matmul_bound = update.is_matmul_bound;
    } else {
      set_floor(op, ceilings);
    }
  }
  std::ranges::sort(report.ops, std::greater(), &OpCost::seconds);
  report.matmul_speed = ceilings.matmul_speed();
  report.bandwidth = bandwidth;
  report.matmuls = cuda::choices_in_use();
  report.fast_paths = cuda::fast_paths_taken();
  print_line(options.json ? json_of(report) : table_of(report));
  if (!options.json && update.cycle.period > 1) {
    print_line(fmt::format("the optimizer was timed apart, as in a long run: a {} in every {} steps", update.cycle.work,
                           update.cycle.period));
  }
}

}  // namespace

void bench_step_command(const BenchStepOptions& options) {
  require_single_process();
  RunConfig config = load_run_config(options.config, options.overrides);
  Device& device = open_configured_device(config);
  if (options.fast_paths && (options.json || device.kind() != DeviceKind::cuda)) {
    reject("--fast-paths prints a table of a GPU's fast paths; set device=cuda, and leave out --json");
  }
  if (options.threads && device.kind() != DeviceKind::cpu) {
    reject("--threads times the tasks of the CPU's kernels; set device=cpu");
  }
  cuda::set_choice_settings({.may_time = !config.dist.reproducible});
  const Precision precision = settle_precision(config, device.kind());
  Session session(config);
  session.require_memory(device, precision);
  const auto take_step = [&] { step_on_random_tokens(session); };
  if (options.fast_paths || options.threads) {
    session.allocate(device, precision);
    session.weights.initialize(config.seed);
  }
  if (options.fast_paths) {
    print_line(fast_path_gains(device, config.train.deterministic_attention, take_step, options.seconds));
  } else if (options.threads) {
    const ThreadBound bound = bound_on_threads(device, static_cast<int>(*options.threads), take_step, options.seconds);
    print_line(options.json ? json_of(bound) : table_of(bound));
  } else {
    time_ops(options, config, session.weights.registry(), device, precision);
  }
  require_output_written();
}

}  // namespace lathe
