// lathe bench: a training step's time by op, beside what the machine allows. It runs on random tokens, so it reads no
// data, and it writes nothing but a GPU's choices of kernels, to the user's cache.
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

#include "apps/bench/fast_path_gains.h"
#include "apps/bench/optimizer_bench.h"
#include "apps/bench/step_report.h"
#include "apps/bench/timing.h"
#include "apps/commands/command.h"
#include "apps/terminal.h"
#include "apps/train/config.h"
#include "apps/train/memory.h"
#include "dist/launch/launcher.h"
#include "dist/zero/scratch.h"
#include "model/transformer.h"
#include "optim/optimizer.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/cuda/fast_paths/fast_paths.h"
#include "runtime/host/parallel.h"
#include "runtime/random.h"
#include "runtime/tape.h"

namespace lathe {
namespace {

// These allocate, fault pages in and set up preconditioners.
constexpr int64_t kWarmUpSteps = 2;
constexpr int64_t kLeastSteps = 3;
constexpr int64_t kMostSteps = 200;

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

Tensor random_tokens(Device& device, const RunConfig& config, uint64_t label) {
  const RandomStream random = RandomStream(config.seed, Purpose::synthetic_data).fork(label);
  std::vector<int32_t> ids(config.train.tokens_per_step());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int32_t>(random.bits(i) % config.model.vocab_size);
  return Tensor::from_ints(device, {config.train.micro_batches(), config.train.micro_batch_size, config.train.seq_len},
                           ids);
}

void take_step(const RunConfig& config, const Transformer& model, Optimizer& optimizer, int64_t step) {
  const Span span("step");
  const Tensor inputs = random_tokens(model.device(), config, 2 * step);
  const Tensor targets = random_tokens(model.device(), config, 2 * step + 1);
  for (int64_t j = 0; j < inputs.size(0); ++j) {
    Tape tape(1.0f / static_cast<float>(inputs.size(0)));
    tape.promise_backward();
    tape.backward(model.objective(inputs.at(j), targets.at(j)).total);
  }
  const double lr_factor = config.schedule.factor(std::min(step, config.train.steps));
  if (optimizer.step({.lr_factor = lr_factor, .grad_clip = config.train.grad_clip}).skipped) {
    throw std::runtime_error(fmt::format("the gradient of step {} is not finite; lower optimizer.lr", step));
  }
}

StepReport measure(const RunConfig& config, const Transformer& model, Weights& weights, double seconds) {
  Device& device = model.device();
  Optimizer optimizer(config.optimizer, weights, config.seed);
  const int64_t resident_bytes = device.allocator().stats().bytes_in_use;
  device.allocator().reset_peak();
  for (int64_t step = 1; step <= kWarmUpSteps; ++step) take_step(config, model, optimizer, step);

  StepReport result;
  result.system_allocations = -device.allocator().stats().system_allocations;
  std::vector<SpanEvent> events;
  Profiler profiler(device);
  while (result.steps < kLeastSteps || (seconds > 0 && result.steps < kMostSteps)) {
    result.page_faults -= page_faults();
    seconds -= seconds_of(device, [&] { take_step(config, model, optimizer, kWarmUpSteps + ++result.steps); });
    result.page_faults += page_faults();
    const int64_t earlier = std::ssize(events);
    for (SpanEvent& event : profiler.take_events()) {
      if (event.parent >= 0) event.parent += earlier;
      events.push_back(event);
    }
  }
  const MemoryStats memory = device.allocator().stats();
  result.ops = costs_by_op(events, result.steps);
  result.tokens_per_step = config.train.tokens_per_step();
  result.activation_bytes = memory.peak_bytes_in_use - resident_bytes;
  result.system_allocations += memory.system_allocations;
  return result;
}

class BenchCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positional("CONFIG", config_path_, "A YAML file, for its model, batch, optimizer, device and precision");
    arguments.overrides(overrides_, "Changes to it, as in train.seq_len=1024");
    arguments.option("--seconds", seconds_, kNonNegative, "How long to repeat the step");
    arguments.flag("--fast-paths", fast_paths_, "On a GPU, time the step without each fast path in turn instead");
    arguments.flag("--json", json_, "Print one JSON object");
  }

  void run() override {
    require_single_process();
    RunConfig config = load_run_config(config_path_, overrides_);
    Device& device = open_configured_device(config);
    if (fast_paths_ && (json_ || device.kind() != DeviceKind::cuda)) {
      reject("--fast-paths prints a table of a GPU's fast paths; set device=cuda, and leave out --json");
    }
    cuda::set_choice_settings({.may_time = !config.dist.reproducible});
    const Precision precision = settle_precision(config, device.kind());
    Weights weights;
    Transformer model(config.model, weights);
    model.set_recompute(config.train.recompute);
    const Registry& registry = weights.registry();
    const ShardPlan plan = plan_shards(registry, config.optimizer, {}, 1);
    check_memory(config, rank_costs(registry, plan, {precision, config.train.micro_batches()}), {0}, precision.compute,
                 device, update_scratch_bytes(registry, config.optimizer, plan, device.kind(), thread_count()));

    if (fast_paths_) return compare_fast_paths(config, model, weights, device, precision);

    // The ceilings need memory of their own, so they come before the model's.
    OptimizerBench updates(device, precision, config.seed, registry.parameter_count());
    Ceilings& ceilings = updates.ceilings();
    const double bandwidth = ceilings.memory_bandwidth();
    const StepCost update = updates.predict(config.optimizer, registry);
    device.allocator().release_cached();
    if (!json_) {
      print_line(fmt::format("{} parameters, {} x {} tokens a step, {}, on {}",
                             format_count(registry.parameter_count()), config.train.batch_size, config.train.seq_len,
                             name_of(precision.compute), device.description()));
      print_line(fmt::format("measured ceilings: {:.1f} GFLOP/s in {} products, {:.1f} GB/s of memory traffic\n",
                             ceilings.product_rate() / 1e9, name_of(precision.compute), bandwidth / 1e9));
    }

    weights.allocate(device, precision);
    weights.initialize(config.seed);
    StepReport measured = measure(config, model, weights, seconds_);
    device.allocator().release_cached();
    for (OpCost& op : measured.ops) {
      if (op.name == "optimizer") {
        // A few steps from the start would miss the periodic work, or be full of it.
        if (update.cycle.period > 1) op.seconds = updates.measure(config.optimizer, {&weights}, seconds_)[0].seconds;
        op.floor_seconds = update.floor_seconds;
        op.bound_by_products = update.bound_by_products;
      } else {
        set_floor(op, ceilings);
      }
    }
    std::ranges::sort(measured.ops, std::greater(), &OpCost::seconds);
    measured.product_rate = ceilings.product_rate();
    measured.bandwidth = bandwidth;
    measured.peak_flops = config.train.peak_flops ? config.train.peak_flops : device.peak_flops(precision.compute);
    measured.products = cuda::choices_in_use();
    measured.fast_paths = cuda::fast_paths_taken();
    print_line(json_ ? json_of(measured) : table_of(measured));
    if (!json_ && update.cycle.period > 1) {
      print_line(fmt::format("the optimizer was timed apart, as in a long run: a {} in every {} steps",
                             update.cycle.work, update.cycle.period));
    }
    require_output_written();
  }

 private:
  void compare_fast_paths(const RunConfig& config, const Transformer& model, Weights& weights, Device& device,
                          Precision precision) const {
    weights.allocate(device, precision);
    weights.initialize(config.seed);
    Optimizer optimizer(config.optimizer, weights, config.seed);
    int64_t steps = 0;
    const auto step = [&] { take_step(config, model, optimizer, ++steps); };
    print_line(fast_path_gains(device, config.train.deterministic_attention, step, seconds_));
    require_output_written();
  }

  std::string config_path_;
  std::vector<std::string> overrides_;
  float seconds_ = 5;
  bool fast_paths_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace lathe
