#include "tests/support/optimizer_rig.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "optim/matrix_rule.h"
#include "runtime/device.h"
#include "runtime/tensor_math.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

void copy_bytes(const Tensor& to, const Tensor& from) {
  std::vector<std::byte> bytes(from.bytes());
  from.device().download(bytes.data(), from.raw(), from.bytes());
  to.device().upload(to.raw(), bytes.data(), to.bytes());
}

class WeightReader : public MatrixRule {
  void read_keys(Section& /*keys*/) override {}
  std::vector<SlotSpec> slots(const ParamInfo& /*param*/) const override { return {}; }

  Direction direction(MatrixBatch& batch) const override {
    const Tensor& u = batch.grad();
    multiply_into(u, u, batch.lr());
    add_into(u, u, batch.weight_decay());
    multiply_into(u, u, batch.weights());
    return {u, 1, Decay::none};
  }
};

}  // namespace

void register_weight_reader() {
  if (std::ranges::count(rule_catalog(), "weight_reader", &RuleInfo::name) > 0) return;
  register_rule({.name = "weight_reader", .summary = "", .make = make_rule<WeightReader>, .lr = 0.1});
}

GradientFunction random_gradients(float std) {
  return [std](const ParamInfo& param, int64_t step, const std::vector<float>& /*weights*/) {
    return random_floats(param.numel(), hash_name(param.name) + step, std);
  };
}

std::vector<ParamInfo> assorted_params() {
  const Init init{.std = 0.5f};
  return {{.name = "embedding", .shape = {13, 10}, .role = Role::embedding, .init = init},
          {.name = "norm", .shape = {10}, .role = Role::norm, .init = {.mean = 1}},
          {.name = "query", .shape = {12, 10}, .role = Role::query, .init = init, .heads = 3},
          {.name = "experts", .shape = {2, 7, 11}, .role = Role::mlp, .init = init, .batch_dims = 1},
          {.name = "bias", .shape = {7}, .role = Role::bias, .init = init}};
}

OptimizerRig::OptimizerRig(Device& device, const std::string& optimizer_yaml, const std::vector<ParamInfo>& params,
                           Precision precision, uint64_t seed) {
  for (const ParamInfo& param : params) weights.resident_block().grown(param.growth).add(param);
  weights.allocate(device, precision);
  weights.initialize(1);
  optimizer.emplace(parse_optimizer_config(optimizer_yaml), weights, seed);
}

StepResult OptimizerRig::step(const GradientFunction& gradient, const StepOptions& options) {
  const int64_t t = optimizer->steps_taken() + 1;
  const auto write_gradients = [&] {
    for (const Shard& shard : weights.store().shards()) {
      const ParamInfo& param = weights.registry().params()[shard.param];
      const std::vector<float> values = gradient(param, t, shard.value().to_floats());
      const Tensor target = weights.store().gradient(param.buffer).tensor;
      target.device().upload(target.raw(), values.data(), target.bytes());
    }
  };
  write_gradients();
  StepResult result = optimizer->step(options);
  if (optimizer->wants_hessian()) {
    write_gradients();
    optimizer->update_hessian(1024);
  }
  return result;
}

OptimizerRig& OptimizerRig::run(int64_t steps, const GradientFunction& gradient) {
  for (int64_t i = 0; i < steps; ++i) {
    if (step(gradient).skipped) throw std::runtime_error("the optimizer skipped a step");
  }
  return *this;
}

std::vector<float> OptimizerRig::values(const std::string& param) const {
  std::vector<float> all;
  for (const Shard& shard : weights.store().shards()) {
    if (!param.empty() && weights.registry().params()[shard.param].name != param) continue;
    const std::vector<float> part = shard.value().to_floats();
    all.insert(all.end(), part.begin(), part.end());
  }
  if (all.empty()) throw std::logic_error("no parameter named " + param);
  return all;
}

std::vector<float> OptimizerRig::slot(const std::string& param, const std::string& name) const {
  for (const StateTensor& state : optimizer->state()) {
    if (state.param == param && state.slot == name) return state.tensor.to_floats();
  }
  throw std::logic_error(param + " has no slot " + name);
}

void OptimizerRig::restore_from(const OptimizerRig& other) {
  const std::vector<Shard>& shards = weights.store().shards();
  for (size_t i = 0; i < shards.size(); ++i) copy_bytes(shards[i].value(), other.weights.store().shards()[i].value());
  weights.store().values_replaced();
  const std::vector<StateTensor> state = optimizer->state();
  const std::vector<StateTensor> saved = other.optimizer->state();
  for (size_t i = 0; i < state.size(); ++i) copy_bytes(state[i].tensor, saved.at(i).tensor);
  optimizer->set_steps_taken(other.optimizer->steps_taken());
}

bool all_finite(const std::vector<float>& values) {
  return std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
}

float largest_magnitude(const std::vector<float>& values) {
  float largest = 0;
  for (const float x : values) largest = std::max(largest, std::abs(x));
  return largest;
}

}  // namespace lathe
