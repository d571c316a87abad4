// lathe bench optim: each rule's step time and state on a configuration's model, beside what the machine allows.
#include <algorithm>
#include <deque>
#include <sstream>

#include "apps/bench/optimizer_bench.h"
#include "apps/commands/command.h"
#include "apps/terminal.h"
#include "apps/train/config.h"
#include "apps/train/config_file.h"
#include "dist/launch/launcher.h"
#include "model/transformer.h"
#include "optim/groups.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/cuda/fast_paths/choices.h"

namespace lathe {
namespace {

// Keeps a vocabulary from getting a preconditioner, whose factorization would dwarf all else.
constexpr const char* kMaxPrecondDim = "4096";

// The run's own optimizer if it is that rule. Otherwise the rule's defaults, with the run's state types and groups.
OptimizerConfig settings_for(const std::string& rule, const RunConfig& run) {
  ConfigNode given = ConfigNode::mapping();
  given.set("name", ConfigNode::scalar(rule)).origin = "--rules";
  Section defaults(given, "optimizer");
  if (read_optimizer_config(defaults).main.name == run.optimizer.main.name) return run.optimizer;
  if (defaults.resolved().find("max_precond_dim") != nullptr) {
    given.set("max_precond_dim", ConfigNode::scalar(kMaxPrecondDim));
  }
  Section keys(given, "optimizer");
  OptimizerConfig config = read_optimizer_config(keys);
  config.state_types = run.optimizer.state_types;
  config.groups = run.optimizer.groups;
  return config;
}

bool needs_whole_matrices(const OptimizerConfig& config) {
  return dynamic_cast<const MatrixRule*>(config.main.rule.get()) != nullptr;
}

void declare_matrices(Weights& weights, int64_t count, const Shape& shape) {
  for (int64_t i = 0; i < count; ++i) {
    weights.resident_block().add({.name = fmt::format("part.{}", i), .shape = shape, .init = {0, 0.02f}});
  }
}

std::string json_of(const std::string& rule, const StepCost& cost, const StepCost* as_one) {
  return fmt::format(R"({{"name":"{}","step_ms":{:.6g},"floor_ms":{:.6g},"bound":"{}","state_bytes":{},"period":{},)"
                     R"("plain_step_ms":{:.6g},"heavy_step_ms":{:.6g},"timed_steps":{}{}}})",
                     rule, 1e3 * cost.seconds, 1e3 * cost.floor_seconds, cost.bound_by_products ? "gemm" : "memory",
                     cost.state_bytes, cost.cycle.period, 1e3 * cost.plain_seconds, 1e3 * cost.heavy_seconds,
                     cost.timed_steps,
                     as_one != nullptr ? fmt::format(R"(,"one_tensor_ms":{:.6g})", 1e3 * as_one->seconds) : "");
}

constexpr std::string_view kRow = "{:<10}{:>10}{:>10} {:<7}{:>8}{:>11}{:>9}  {}";

std::string row_of(const std::string& rule, const StepCost& cost, const StepCost* as_one, int64_t parameters) {
  const auto ms = [](double seconds) { return fmt::format("{:.2f}", 1e3 * seconds); };
  const auto ratio = [](double a, double b) { return fmt::format("{:.2f}", a / b); };
  std::string timed = fmt::format("median of {}", cost.timed_steps);
  if (cost.cycle.period > 1) {
    timed = fmt::format("{} x {} ms and 1 x {} ms with a {}, each a {}", cost.cycle.period - 1, ms(cost.plain_seconds),
                        ms(cost.heavy_seconds), cost.cycle.work, timed);
  }
  if (as_one != nullptr) {
    timed += fmt::format("; {} x one tensor's {} ms", ratio(cost.seconds, as_one->seconds), ms(as_one->seconds));
  }
  return fmt::format(kRow, rule, ms(cost.seconds), ms(cost.floor_seconds), cost.bound_by_products ? "gemm" : "memory",
                     ratio(cost.seconds, cost.floor_seconds), format_bytes(cost.state_bytes),
                     ratio(static_cast<double>(cost.state_bytes), static_cast<double>(parameters)), timed);
}

class BenchOptimCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positional("CONFIG", config_path_, "A YAML file, for its model, optimizer, device and precision");
    arguments.overrides(overrides_, "Changes to it, as in optimizer.state_dtype=int8");
    arguments.option("--rules", rules_, "The rules to time, such as adamw,muon; by default all");
    arguments.option("--seconds", seconds_, kNonNegative, "How long to repeat each rule's steps");
    arguments.option("--split", split_, kNonNegative, "Time as many elements as N tensors, and as one");
    arguments.flag("--json", json_, "Print one JSON object");
  }

  void run() override {
    require_single_process();
    RunConfig config = load_run_config(config_path_, overrides_);
    const std::vector<OptimizerConfig> optimizers = choose_optimizers(config);
    Device& device = open_configured_device(config);
    cuda::set_choice_settings({.may_time = !config.dist.reproducible});
    const Precision precision = settle_precision(config, device.kind());
    const std::vector<Weights*> models = declare_models(config.model);
    check_room(optimizers, precision, device);

    const Registry& registry = models[0]->registry();
    const int64_t parameters = registry.parameter_count();
    OptimizerBench bench(device, precision, config.seed, parameters);
    const double product_rate = bench.product_rate(DType::f32);
    if (!json_) {
      print_line(fmt::format("{} parameters in {} tensors, {}, on {}", format_count(parameters),
                             registry.params().size(), name_of(precision.compute), device.description()));
      print_line(fmt::format("measured ceilings: {:.1f} GB/s of memory traffic, {:.1f} GFLOP/s in fp32 products\n",
                             bench.bandwidth() / 1e9, product_rate / 1e9));
      print_line(fmt::format(kRow, "rule", "step ms", "floor ms", "bound", "x floor", "state", "B/param", "timed"));
    }
    for (Weights* weights : models) {
      weights->allocate(device, precision);
      weights->initialize(config.seed);
    }

    std::string objects;
    for (const OptimizerConfig& optimizer : optimizers) {
      device.allocator().release_cached();  // the previous rule's state
      const std::vector<StepCost> costs = bench.measure(optimizer, models, seconds_);
      const StepCost* as_one = split_ > 0 ? &costs[1] : nullptr;
      objects += (objects.empty() ? "" : ",") + json_of(optimizer.main.name, costs[0], as_one);
      if (!json_) print_line(row_of(optimizer.main.name, costs[0], as_one, parameters));
    }
    if (json_) {
      print_line(fmt::format(R"({{"device":"{}","parameters":{},"tensors":{},"bytes_per_s":{:.6g},)"
                             R"("fp32_flops_per_s":{:.6g},"rules":[{}]}})",
                             name_of(device.kind()), parameters, registry.params().size(), bench.bandwidth(),
                             product_rate, objects));
    }
    require_output_written();
  }

 private:
  std::vector<OptimizerConfig> choose_optimizers(const RunConfig& config) const {
    std::vector<OptimizerConfig> chosen;
    if (rules_) {
      std::istringstream names(*rules_ + ",");
      for (std::string name; std::getline(names, name, ',');) chosen.push_back(settings_for(name, config));
    } else {
      for (const RuleInfo& rule : rule_catalog()) chosen.push_back(settings_for(rule.name, config));
    }
    if (const auto whole = std::ranges::find_if(chosen, needs_whole_matrices); split_ > 0 && whole != chosen.end()) {
      if (rules_) {
        reject("--split would change the products that {} computes; leave it out of --rules", whole->main.name);
      }
      std::erase_if(chosen, needs_whole_matrices);
    }

    const std::string& own = config.optimizer.main.name;
    if (std::ranges::any_of(chosen, [&](const OptimizerConfig& other) { return other.main.name == own; }))
      return chosen;
    for (const auto& [key, value] : flatten_config(parse_overrides(overrides_))) {
      if (!is_under(key, {"optimizer"}) || is_under(key, {"optimizer.state_dtype", "optimizer.groups"})) continue;
      reject("command line: {} is a setting of {}, which is not being timed; change --rules or optimizer.name", key,
             own);
    }
    return chosen;
  }

  // The model; or with --split, about as many elements in that many matrices, and then in one.
  std::vector<Weights*> declare_models(const ModelConfig& config) {
    const Transformer model(config, models_.emplace_back());
    if (split_ == 0) return {&models_[0]};
    const int64_t rows = models_[0].registry().parameter_count() / config.dim;
    if (split_ > rows) reject("--split {} is more than the model's {} rows of model.dim; lower it", split_, rows);
    models_.clear();
    declare_matrices(models_.emplace_back(), split_, {rows / split_, config.dim});
    declare_matrices(models_.emplace_back(), 1, {rows / split_ * split_, config.dim});
    return {&models_[0], &models_[1]};
  }

  void check_room(const std::vector<OptimizerConfig>& optimizers, Precision precision, const Device& device) const {
    const Registry& registry = models_[0].registry();
    const int64_t available = device.available_bytes() / std::ssize(models_);
    const int64_t weights = weight_and_gradient_bytes(registry, precision);
    for (const OptimizerConfig& optimizer : optimizers) {
      const int64_t state = state_bytes(optimizer, registry);
      if (weights <= available && state <= available - weights) continue;
      reject(
          "{} needs {} of state beside {} of weights and gradients, with room for {}; choose other --rules or a "
          "smaller model",
          optimizer.main.name, format_bytes(state), format_bytes(weights), format_bytes(available));
    }
  }

  std::string config_path_;
  std::vector<std::string> overrides_;
  std::optional<std::string> rules_;
  float seconds_ = 2;
  int64_t split_ = 0;
  bool json_ = false;
  std::deque<Weights> models_;
};

}  // namespace

std::unique_ptr<Command> make_bench_optim_command() { return std::make_unique<BenchOptimCommand>(); }

}  // namespace lathe
