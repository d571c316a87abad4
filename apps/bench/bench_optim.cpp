// lathe bench optim: each rule's step time and state on a configuration's model, beside what the machine allows.
#include <algorithm>
#include <deque>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "apps/bench/bench.h"
#include "apps/bench/optimizer_bench.h"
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

using Json = nlohmann::ordered_json;

// Keeps a vocabulary from getting a preconditioner, whose factorization would dwarf all else.
constexpr const char* kMaxPrecondDim = "4096";
// The width of a row, without a long note.
constexpr int kRowColumns = 84;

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

Json json_of(const std::string& rule, const StepCost& cost, const StepCost* as_one) {
  Json result = {{"name", rule},
                 {"step_ms", 1e3 * cost.seconds},
                 {"floor_ms", 1e3 * cost.floor_seconds},
                 {"bound", cost.is_matmul_bound ? "gemm" : "memory"},
                 {"state_bytes", cost.state_bytes},
                 {"period", cost.cycle.period},
                 {"plain_step_ms", 1e3 * cost.plain_seconds},
                 {"heavy_step_ms", 1e3 * cost.heavy_seconds},
                 {"timed_steps", cost.timed_steps}};
  if (as_one != nullptr) result["one_tensor_ms"] = 1e3 * as_one->seconds;
  return result;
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
  return fmt::format(kRow, rule, ms(cost.seconds), ms(cost.floor_seconds), cost.is_matmul_bound ? "gemm" : "memory",
                     ratio(cost.seconds, cost.floor_seconds), format_bytes(cost.state_bytes),
                     ratio(static_cast<double>(cost.state_bytes), static_cast<double>(parameters)), timed);
}

std::vector<OptimizerConfig> choose_optimizers(const BenchOptimOptions& options, const RunConfig& config) {
  std::vector<OptimizerConfig> chosen;
  if (options.rules) {
    std::istringstream names(*options.rules + ",");
    for (std::string name; std::getline(names, name, ',');) chosen.push_back(settings_for(name, config));
  } else {
    for (const RuleInfo& rule : rule_catalog()) chosen.push_back(settings_for(rule.name, config));
  }
  if (const auto whole = std::ranges::find_if(chosen, needs_whole_matrices);
      options.split > 0 && whole != chosen.end()) {
    if (options.rules) {
      reject("--split would change the matmuls that {} computes; leave it out of --rules", whole->main.name);
    }
    std::erase_if(chosen, needs_whole_matrices);
  }

  const std::string& own = config.optimizer.main.name;
  if (std::ranges::any_of(chosen, [&](const OptimizerConfig& other) { return other.main.name == own; })) return chosen;
  for (const auto& [key, value] : flatten_config(parse_overrides(options.overrides))) {
    if (!is_under(key, {"optimizer"}) || is_under(key, {"optimizer.state_dtype", "optimizer.groups"})) continue;
    reject("command line: {} is a setting of {}, which is not being timed; change --rules or optimizer.name", key, own);
  }
  return chosen;
}

// Returns the model. With --split, returns about as many elements in that many matrices, and then in one.
std::deque<Weights> declare_models(const ModelConfig& config, int64_t split) {
  std::deque<Weights> models;
  const Transformer model(config, models.emplace_back());
  if (split == 0) return models;
  const int64_t rows = models[0].registry().parameter_count() / config.dim;
  if (split > rows) reject("--split {} is more than the model's {} rows of model.dim; lower it", split, rows);
  models.clear();
  declare_matrices(models.emplace_back(), split, {rows / split, config.dim});
  declare_matrices(models.emplace_back(), 1, {rows / split * split, config.dim});
  return models;
}

void require_memory(const std::vector<OptimizerConfig>& optimizers, const Registry& registry, Precision precision,
                    int64_t available) {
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

}  // namespace

void bench_optim_command(const BenchOptimOptions& options) {
  require_single_process();
  RunConfig config = load_run_config(options.config, options.overrides);
  config.model.base_dim = config.model.base_layers = std::nullopt;  // they cost nothing, and some rules refuse them
  const std::vector<OptimizerConfig> optimizers = choose_optimizers(options, config);
  Device& device = open_configured_device(config);
  cuda::set_choice_settings({.may_time = !config.dist.reproducible});
  const Precision precision = settle_precision(config, device.kind());
  std::deque<Weights> declared = declare_models(config.model, options.split);
  const Registry& registry = declared[0].registry();
  require_memory(optimizers, registry, precision, device.available_bytes() / std::ssize(declared));

  const int64_t parameters = registry.parameter_count();
  OptimizerBench bench(device, precision, config.seed, parameters);
  const double matmul_speed = bench.ceilings().matmul_speed(DType::f32);
  if (!options.json) {
    print_line(fmt::format("{} parameters in {} tensors, {}, on {}", format_count(parameters), registry.params().size(),
                           name_of(precision.compute), device.description()));
    print_line(fmt::format("measured ceilings: {:.1f} GB/s of memory traffic, {:.1f} GFLOP/s in fp32 matmuls\n",
                           bench.bandwidth() / 1e9, matmul_speed / 1e9));
  }
  // A narrow terminal cuts a table into several, for which it needs all rows at once.
  const bool is_narrow = terminal_columns() > 0 && terminal_columns() < kRowColumns;
  std::string rows =
      fmt::format(kRow, "rule", "step ms", "floor ms", "bound", "x floor", "state", "B/param", "timed") + "\n";
  if (!options.json && !is_narrow) print_text(std::exchange(rows, ""));
  std::vector<Weights*> models;
  for (Weights& weights : declared) {
    weights.allocate(device, precision);
    weights.initialize(config.seed);
    models.push_back(&weights);
  }

  Json rules;
  for (const OptimizerConfig& optimizer : optimizers) {
    device.allocator().release_cached();  // the previous rule's state
    const std::vector<StepCost> costs = bench.measure(optimizer, models, options.seconds);
    const StepCost* as_one = options.split > 0 ? &costs[1] : nullptr;
    rules.push_back(json_of(optimizer.main.name, costs[0], as_one));
    if (options.json) continue;
    rows += row_of(optimizer.main.name, costs[0], as_one, parameters) + "\n";
    if (is_narrow) {
      print_line("timed " + optimizer.main.name);
    } else {
      print_text(std::exchange(rows, ""));
    }
  }
  if (!options.json && is_narrow) print_text("\n" + rows);
  if (options.json) {
    const Json result = {{"device", name_of(device.kind())},    {"parameters", parameters},
                         {"tensors", registry.params().size()}, {"bytes_per_s", bench.bandwidth()},
                         {"fp32_flops_per_s", matmul_speed},    {"rules", rules}};
    print_line(result.dump());
  }
  require_output_written();
}

}  // namespace lathe
