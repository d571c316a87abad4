#include "apps/bench/optimizer_bench.h"

#include <algorithm>
#include <deque>

#include "apps/bench/timing.h"
#include "optim/groups.h"
#include "optim/optimizer.h"
#include "runtime/base/require.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

constexpr int64_t kWindowStarts = 1 << 16;

double mean_over(const Cycle& cycle, double plain, double heavy) {
  return plain + (heavy - plain) / static_cast<double>(cycle.period);
}

// The gradient is read for its norm and again for the update, and the weights are read and written. So is an element
// rule's state; a matrix rule may only read some of its own.
double least_traffic(const ParamInfo& param, const ParamSettings& own, Precision precision, bool is_matrix_rule) {
  int64_t weight_bytes = 4 + 4;
  if (precision.compute == DType::bf16) weight_bytes = precision.master_weights ? 4 + 4 + 2 : 2 + 2;
  return static_cast<double>(param.numel() * (4 + 4 + weight_bytes) + own.state_bytes * (is_matrix_rule ? 1 : 2));
}

Tensor uniform_noise(Device& device, int64_t size, RandomStream random) {
  std::vector<float> values(size);
  for (int64_t i = 0; i < size; ++i) values[i] = 1e-3f * (2 * random.uniform(i) - 1);
  return Tensor::from_floats(device, {size}, values);
}

// Under qk_clip every head is just above the threshold, which is its costliest case.
StepOptions options_for(const OptimizerConfig& config, const Registry& registry) {
  StepOptions options{.grad_clip = 1};
  for (const ParamInfo& param : registry.params()) {
    if (param.role == Role::query)
      options.max_logits.emplace_back(param.heads, static_cast<float>(1.01 * config.qk_clip));
  }
  return options;
}

}  // namespace

OptimizerBench::OptimizerBench(Device& device, Precision precision, uint64_t seed, int64_t elements)
    : device_(device),
      precision_(precision),
      seed_(seed),
      ceilings_(device, precision.compute),
      bandwidth_(ceilings_.bandwidth_over(elements)) {}

StepCost OptimizerBench::predict(const OptimizerConfig& config, const Registry& registry) {
  StepCost cost;
  double matmul_seconds = 0;
  const Rule* periodic = nullptr;
  const std::vector<ParamSettings> settings = param_settings(config, registry);
  for (size_t i = 0; i < settings.size(); ++i) {
    if (settings[i].rule == nullptr) continue;
    const ParamInfo& param = registry.params()[i];
    const auto* rule = dynamic_cast<const MatrixRule*>(settings[i].part);
    const double moving = least_traffic(param, settings[i], precision_, rule != nullptr) / bandwidth_;
    double multiplying = 0;
    if (rule != nullptr) {
      const ProductFlops flops = rule->product_flops(param);
      const DType type = rule->matmul_type(device_, precision_.compute);
      const double every_step = flops.every_step - (type == DType::f32 ? flops.saved_in_fp32 : 0);
      multiplying = static_cast<double>(param.units()) *
                    mean_over(rule->cycle(), every_step, every_step + flops.once_a_cycle) /
                    ceilings_.matmul_speed(type);
    }
    if (rule != nullptr && rule != periodic && rule->cycle().period > 1) {
      if (periodic != nullptr) reject("the optimizer and its fallback both have periodic work; time them one by one");
      periodic = rule;
      cost.cycle = rule->cycle();
    }
    cost.state_bytes += settings[i].state_bytes;
    cost.floor_seconds += std::max(moving, multiplying);
    if (multiplying > moving) matmul_seconds += multiplying;
  }
  cost.is_matmul_bound = 2 * matmul_seconds > cost.floor_seconds;
  return cost;
}

void OptimizerBench::draw_gradients(Weights& weights) {
  const RandomStream random(seed_, Purpose::synthetic_data);
  ParamStore& store = weights.store();
  for (int buffer = 0; buffer < std::ssize(weights.registry().buffers()); ++buffer) {
    const Tensor grad = store.gradient(buffer).tensor.reshaped({-1});
    if (!noise_ || noise_.numel() < grad.numel() + kWindowStarts) {
      noise_ = uniform_noise(device_, grad.numel() + kWindowStarts, random);
    }
    const auto start = static_cast<int64_t>(random.bits(++windows_taken_) % kWindowStarts);
    copy_into(grad, noise_.sliced(0, start, start + grad.numel()));
  }
}

std::vector<StepCost> OptimizerBench::measure(const OptimizerConfig& config, const std::vector<Weights*>& models,
                                              double seconds) {
  std::vector<StepCost> costs;
  std::deque<Optimizer> optimizers;
  std::vector<std::function<double()>> variants;
  for (Weights* weights : models) {
    const Cycle cycle = costs.emplace_back(predict(config, weights->registry())).cycle;
    Optimizer* optimizer = &optimizers.emplace_back(config, *weights, seed_);
    const auto take_step = [this, weights, optimizer, options = options_for(config, weights->registry())](int64_t t) {
      draw_gradients(*weights);
      optimizer->set_steps_taken(t - 1);
      return seconds_of(device_, [&] {
        if (optimizer->step(options).skipped) throw std::logic_error("a random gradient was not finite");
      });
    };
    take_step(1);  // sets up preconditioners and faults pages in
    // Setting the step count jumps to a step with the periodic work, and to one without.
    variants.emplace_back([=] { return take_step(cycle.heavy_step); });
    if (cycle.period > 1) variants.emplace_back([=] { return take_step(cycle.heavy_step + 1); });
  }

  const Timings timings = time_in_turn(variants, seconds);
  auto median = timings.medians.begin();
  for (StepCost& cost : costs) {
    cost.heavy_seconds = *median++;
    cost.plain_seconds = cost.cycle.period > 1 ? *median++ : cost.heavy_seconds;
    cost.seconds = mean_over(cost.cycle, cost.plain_seconds, cost.heavy_seconds);
    cost.timed_steps = timings.rounds;
  }
  return costs;
}

}  // namespace lathe
