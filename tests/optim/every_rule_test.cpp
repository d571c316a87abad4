// What every registered rule must do. A new rule is tested here without a line being added.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <utility>

#include "examples/balanced_rule.h"
#include "examples/lars_rule.h"
#include "optim/groups.h"
#include "optim/rule.h"
#include "runtime/config/yaml.h"
#include "runtime/device.h"
#include "runtime/host/parallel.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

const std::vector<std::string> kStateTypes{"fp32", "bf16", "int8"};

std::vector<std::string> rule_names() {
  // The documentation's examples are held to the same standard. GoogleTest calls this once per test.
  if (rule_catalog().back().name != "lars") {
    register_rule(examples::balanced_rule());
    register_rule(examples::lars_rule());
  }
  std::vector<std::string> names;
  for (const RuleInfo& rule : rule_catalog()) names.push_back(rule.name);
  return names;
}

class EveryRule : public testing::TestWithParam<std::string> {
 protected:
  static Device& cpu() { return open_device(DeviceKind::cpu); }

  static ConfigNode defaults() {
    Section keys(parse_yaml("name: " + GetParam(), "test"));
    read_optimizer_config(keys);
    return keys.resolved();
  }

  // The rule with these keys, and with its periodic work frequent enough for a short run to meet it. SPlus's vectors
  // get steps like those of its matrices, which here are tiny.
  static std::string config(const std::string& keys = "") {
    ConfigNode node = parse_yaml(fmt::format("{{name: {}}}", GetParam()), "test");
    const ConfigNode known = defaults();
    for (const auto& [key, value] : std::map<std::string, std::string>{{"precondition_frequency", "3"},
                                                                       {"update_proj_gap", "4"},
                                                                       {"hessian_interval", "3"},
                                                                       {"rank", "4"},
                                                                       {"d0", "0.01"},
                                                                       {"nonstandard_scale", "0.1"},
                                                                       {"update_prob_flat_start", "0"}}) {
      if (known.find(key) != nullptr) node.set(key, ConfigNode::scalar(value));
    }
    merge_config(node, parse_yaml("{" + keys + "}", "test"));
    return to_yaml(node, true);
  }

  static double distance_left(const std::vector<ParamInfo>& params, int idle_steps);
};

// The gradient of |p - target|^2 / 2.
std::vector<float> towards_target(const ParamInfo& param, int64_t /*step*/, const std::vector<float>& weights) {
  return difference(weights, random_floats(param.numel(), hash_name(param.name), 0.5f));
}

// The share of the way to the target that is left at the best learning rate. The first gradients are zero.
double EveryRule::distance_left(const std::vector<ParamInfo>& params, int idle_steps) {
  const auto distance = [](const OptimizerRig& rig) {
    double total = 0;
    for (const ParamInfo& param : rig.weights.registry().params()) {
      total += norm_of(towards_target(param, 0, rig.values(param.name)));
    }
    return total;
  };
  const double scale = GetParam() == "splus" ? 10 : 1;  // it multiplies lr by 2 / (rows + cols)
  double best = INFINITY;
  for (const double lr : {3e-4, 3e-3, 3e-2, 0.3}) {
    const std::string fallback =
        defaults().find("fallback")->kind == ConfigNode::Kind::null ? "" : ", fallback: {lr: 0.05}";
    OptimizerRig rig(cpu(), config(fmt::format("lr: {}, weight_decay: 0{}", scale * lr, fallback)), params);
    const double start = distance(rig.run(idle_steps, random_gradients(0)));
    for (int step = 0; step < 200; ++step) rig.step(towards_target, {.lr_factor = 1 - step / 200.0});
    best = std::min(best, distance(rig) / start);
  }
  return best;
}

TEST_P(EveryRule, FindsTheMinimumOfAQuadraticAtSomeLearningRate) {
  EXPECT_LT(distance_left(assorted_params(), 0), 0.05);
}

// Under model.zero_init some weights start at zero, and the others get no gradient until those have moved.
TEST_P(EveryRule, FindsItFromZeroWeightsAndAfterZeroGradients) {
  std::vector<ParamInfo> params = assorted_params();
  for (const int index : {0, 3, 4}) params[index].init = {};
  EXPECT_LT(distance_left(params, 2), 0.05);
}

TEST_P(EveryRule, TreatsAStackOfExpertsAsSeparateMatrices) {
  const ParamInfo stack{
      .name = "stack", .shape = {3, 6, 2, 5}, .role = Role::mlp, .init = {.mean = 0.3f}, .batch_dims = 1};
  std::vector<ParamInfo> singles;
  for (const char* name : {"0", "1", "2"}) singles.push_back({.name = name, .shape = {6, 10}, .init = stack.init});
  // The experts' gradients differ in size, and the first is idle.
  const auto part = [](const ParamInfo& param, int64_t step, uint64_t seed, bool scaled) {
    std::vector<float> all = random_floats(180, seed + step);
    for (int i = 0; scaled && i < 180; ++i) all[i] *= std::array{0.0f, 1.0f, 30.0f}[i / 60];
    const int first = param.name == "stack" ? 0 : 60 * std::stoi(param.name);
    return std::vector<float>(all.begin() + first, all.begin() + first + param.numel());
  };
  const auto train = [&](const std::vector<ParamInfo>& params) {
    OptimizerRig rig(cpu(), config(), params);
    rig.optimizer->set_probe_source([&](const ParamInfo& param, int64_t step) {
      return Tensor::from_floats(cpu(), param.shape, part(param, step, 100, false));
    });
    return rig.run(8, [&](const ParamInfo& param, int64_t step, const auto&) { return part(param, step, 0, true); })
        .values();
  };
  EXPECT_TRUE(same_bits(train({stack}), train(singles)));
}

std::vector<float> rank_one(const ParamInfo& param, int64_t step, const std::vector<float>& /*weights*/) {
  const std::vector<float> left = random_floats(param.numel() / param.cols(), 1);
  const std::vector<float> right = random_floats(param.cols(), 2);
  const float size = random_floats(1, step)[0];
  std::vector<float> outer(param.numel());
  for (int64_t i = 0; i < param.numel(); ++i) outer[i] = size * left[i / param.cols()] * right[i % param.cols()];
  return outer;
}

// Each element has a size of its own, between 1e-8 and 1.
std::vector<float> widely_spread(const ParamInfo& param, int64_t step, const std::vector<float>& weights) {
  std::vector<float> gradient = random_gradients()(param, step, weights);
  const RandomStream random(7, Purpose::checking);
  for (size_t i = 0; i < gradient.size(); ++i) gradient[i] *= std::pow(10.0f, -8 * random.uniform(i));
  return gradient;
}

TEST_P(EveryRule, StaysFiniteOnZeroRankOneTinyAndHugeGradients) {
  const std::vector<GradientFunction> kinds{random_gradients(0), rank_one, random_gradients(1e-30f),
                                            random_gradients(1e15f)};
  for (const std::string& type : kStateTypes) {
    for (size_t first = 0; first < kinds.size(); ++first) {
      OptimizerRig rig(cpu(), config("state_dtype: " + type));
      for (size_t i = 0; i < kinds.size(); ++i) {
        rig.run(7, kinds[(first + i) % kinds.size()]);
        ASSERT_TRUE(all_finite(rig.values())) << type << ", kind " << (first + i) % kinds.size();
      }
      for (const StateTensor& state : rig.optimizer->state()) {
        ASSERT_TRUE(state.tensor.dtype() == DType::u8 || all_finite(state.tensor.to_floats())) << state.slot;
      }
    }
  }
}

// Full-rank gradients are part of the yardstick: Newton-Schulz turns a rank-1 matrix plus rounding noise into a
// full-rank one.
TEST_P(EveryRule, TakesBoundedStepsWithLowPrecisionState) {
  const auto largest_step = [](const std::string& type) {
    float largest = 0;
    for (const GradientFunction& gradient :
         {random_gradients(), GradientFunction(rank_one), GradientFunction(widely_spread)}) {
      OptimizerRig rig(cpu(), config("weight_decay: 0, state_dtype: " + type),
                       {{.name = "matrix", .shape = {24, 32}, .init = {.std = 0.5f}}});
      for (int step = 0; step < 60; ++step) {
        const std::vector<float> before = rig.values();
        largest = std::max(largest, largest_magnitude(difference(rig.run(1, gradient).values(), before)));
      }
    }
    return largest;
  };
  const float in_fp32 = largest_step("fp32");
  for (const char* type : {"bf16", "int8", "{m: int8}", "{v: int8}"})
    EXPECT_LE(largest_step(type), 3 * in_fp32) << type;
}

// The norms vary a hundredfold, so a rule that saw the raw gradients would weigh the steps otherwise.
TEST_P(EveryRule, SeesOnlyTheClippedGradient) {
  OptimizerRig clipped(cpu(), config());
  OptimizerRig scaled(cpu(), config());
  for (const float size : {1.0f, 100.0f, 3.0f, 30.0f, 1.0f}) {
    const auto factor = static_cast<float>(clipped.step(random_gradients(size), {.grad_clip = 1}).clip_factor);
    ASSERT_LT(factor, 0.5f);
    scaled.step([&](const ParamInfo& param, int64_t step, const std::vector<float>& weights) {
      std::vector<float> gradient = random_gradients(size)(param, step, weights);
      for (float& value : gradient) value *= factor;
      return gradient;
    });
  }
  EXPECT_TRUE(is_close(clipped.values(), scaled.values(), 1e-6));
}

TEST_P(EveryRule, ResumesBitForBitInEveryStateType) {
  for (const std::string& type : kStateTypes) {
    const bool needs_masters = parse_optimizer_config(config()).main.traits.estimates_lr;
    for (const Precision precision : {Precision{}, Precision{DType::bf16, needs_masters}}) {
      const std::string settings = config("state_dtype: " + type);
      OptimizerRig unbroken(cpu(), settings, assorted_params(), precision);
      OptimizerRig resumed(cpu(), settings, assorted_params(), precision);
      resumed.restore_from(unbroken.run(6));  // between refreshes
      EXPECT_TRUE(same_bits(resumed.run(7).values(), unbroken.run(7).values())) << type;
    }
  }
}

// Each modifier that the rule does not refuse changes its steps, and all of them together resume bit for bit.
TEST_P(EveryRule, TakesTheModifiersThatItsTraitsAllow) {
  const RuleTraits traits = parse_optimizer_config(config()).main.traits;
  std::vector<std::string> modifiers;
  if (!traits.always_masks) modifiers.emplace_back("cautious_mask: true");
  if (!traits.decays_in_direction && GetParam() != "lars") modifiers.emplace_back("cautious_decay: true");
  if (!traits.tracks_its_path)
    modifiers.insert(modifiers.end(), {"graft: {name: rmsprop, beta2: 0.5}", "hyperball_roles: query"});

  // Without momentum, a direction is masked only where the gradient is zero.
  const auto with_a_zero = [](const ParamInfo& param, int64_t step, const std::vector<float>& weights) {
    std::vector<float> gradient = random_gradients()(param, step, weights);
    gradient[step % gradient.size()] = 0;
    return gradient;
  };
  std::string all = "weight_decay: 0.1";
  std::vector<float> before = OptimizerRig(cpu(), config(all)).run(8, with_a_zero).values();
  for (const std::string& modifier : modifiers) {
    const std::vector<float> after = OptimizerRig(cpu(), config(all += ", " + modifier)).run(8, with_a_zero).values();
    EXPECT_TRUE(all_finite(after) && !same_bits(after, std::exchange(before, after))) << modifier;
  }
  for (const std::string& type : kStateTypes) {
    const std::string keys = std::string(all).append(", state_dtype: ").append(type);
    OptimizerRig unbroken(cpu(), config(keys), assorted_params(), {DType::bf16});
    OptimizerRig resumed(cpu(), config(keys), assorted_params(), {DType::bf16});
    resumed.restore_from(unbroken.run(5));
    resumed.step(random_gradients(), {.param_metrics = true});
    EXPECT_TRUE(same_bits(resumed.run(2).values(), unbroken.run(3).values())) << type;
    EXPECT_TRUE(all_finite(resumed.run(2, random_gradients(0)).run(2, random_gradients(1e15f)).values())) << type;
  }
}

TEST_P(EveryRule, GivesTheSameBitsOnAnyNumberOfThreads) {
  std::vector<ParamInfo> params{{.name = "large", .shape = {520, 130}, .role = Role::embedding, .init = {.std = 1}},
                                {.name = "stack", .shape = {3, 40, 300}, .init = {.std = 1}, .batch_dims = 1}};
  const std::string limit = defaults().find("max_precond_dim") != nullptr ? ", max_precond_dim: 128" : "";
  const int before = thread_count();
  const auto train = [&](int threads) {
    set_thread_count(threads);
    return OptimizerRig(cpu(), config("state_dtype: int8" + limit), params).run(4).values();
  };
  EXPECT_TRUE(same_bits(train(3), train(1)));
  set_thread_count(before);
}

TEST_P(EveryRule, FollowsSchedulesAndResumesWithinThem) {
  const ConfigNode keys = defaults();
  for (const char* key : {"weight_decay", "beta1", "beta2", "momentum"}) {
    if (keys.find(key) == nullptr) continue;
    const auto towards = [&](double to) { return config(fmt::format("{}: {{from: 0.5, to: {}, steps: 9}}", key, to)); };
    const std::vector<float> constant = OptimizerRig(cpu(), config(fmt::format("{}: 0.5", key))).run(12).values();
    EXPECT_TRUE(same_bits(OptimizerRig(cpu(), towards(0.5)).run(12).values(), constant)) << key;

    OptimizerRig unbroken(cpu(), towards(0.9));
    OptimizerRig resumed(cpu(), towards(0.9));
    resumed.restore_from(unbroken.run(5));
    EXPECT_TRUE(same_bits(resumed.run(7).values(), unbroken.run(7).values())) << key;
    EXPECT_FALSE(same_bits(unbroken.values(), constant)) << key;
  }
}

// Values other than the one in force. The catalog does not list a choice's names, but its error does.
std::vector<std::string> other_values(const std::string& rule, const ConfigNode& key) {
  if (key.text == "true" || key.text == "false") return {key.text == "true" ? "false" : "true"};
  const std::string error =
      input_error_of([&] { parse_optimizer_config(fmt::format("{{name: {}, {}: '?'}}", rule, key.key)); });
  if (error.find("is not known") == std::string::npos) {
    if (error.find("whole") != std::string::npos) return {"2", "1000"};
    return {"0.5", "5", "0.001"};
  }
  std::vector<std::string> names{""};
  for (const char c : error.substr(error.rfind("; use ") + 6)) {
    if (c == ' ') names.emplace_back();
    if (c != ' ' && c != ',') names.back() += c;
  }
  std::erase(names, "or");
  return names;
}

TEST_P(EveryRule, ChangesItsResultWithEveryKey) {
  const auto train = [](const std::string& keys) {
    OptimizerRig rig(cpu(), config(keys), {assorted_params()[0], assorted_params()[2], assorted_params()[4]});
    // Kron's floor on its fitting schedule shows only in a long run.
    rig.run(3).optimizer->set_steps_taken(keys.starts_with("update_prob:") ? 4000 : 3);
    return rig.run(9).values();
  };
  const ConfigNode keys = defaults();
  for (const ConfigNode& key : keys.children) {
    if (key.kind != ConfigNode::Kind::scalar || key.key == "name") continue;
    if (key.key == "allow_tf32") continue;        // only a GPU has TF32, and tests/emulator/ checks it there
    if (key.key == "guards") continue;            // they act only on extreme gradients, and have tests of their own
    if (key.key == "safeguard_warmup") continue;  // it takes lr out of a sum, and lr is 1 here; a recorded case has it
    const std::vector<float> base = train(key.key + ": " + key.text);
    bool changed = false;
    for (const std::string& value : other_values(GetParam(), key)) {
      input_error_of(
          [&] { changed = changed || !same_bits(train(key.key + ": " + value), base); });  // may be out of range
    }
    EXPECT_TRUE(changed) << key.key;
  }
  EXPECT_FALSE(same_bits(train("weight_decay: 0.1, no_decay_roles: [query]"), train("weight_decay: 0.1")));
  EXPECT_FALSE(same_bits(train("fallback_roles: [query], fallback: {name: sgd, lr: 1}"), train("")));
}

TEST_P(EveryRule, ReportsTheStateBytesThatItAllocates) {
  const std::vector<ParamInfo> params{{.name = "stack", .shape = {2, 256, 500}, .batch_dims = 1},
                                      {.name = "embedding", .shape = {300, 250}, .role = Role::embedding}};
  for (const std::string& type : kStateTypes) {
    OptimizerRig rig(cpu(), "{name: sgd, momentum: 0}", params);
    const OptimizerConfig settings = parse_optimizer_config(config("state_dtype: " + type));
    const int64_t before = cpu().allocator().stats().bytes_in_use;
    const Optimizer optimizer(settings, rig.weights, 1);
    const int64_t allocated = cpu().allocator().stats().bytes_in_use - before;

    const int64_t reported = state_bytes(settings, rig.weights.registry());
    int64_t in_tensors = 0;
    for (const StateTensor& state : optimizer.state()) in_tensors += state.tensor.bytes();
    EXPECT_EQ(in_tensors, reported) << type;
    // The allocator's size classes add at most a sixteenth, and the segment tables a little.
    EXPECT_GE(allocated, reported) << type;
    EXPECT_LE(allocated, reported + reported / 16 + 4096) << type;
  }
}

TEST_P(EveryRule, IsNotDisturbedByMeasuringAndMeasuresItsUpdate) {
  OptimizerRig plain(cpu(), config());
  OptimizerRig measured(cpu(), config());
  const std::vector<float> before = measured.run(2).values("experts");
  const StepResult result = measured.step(random_gradients(), {.param_metrics = true});
  const double moved = norm_of(difference(measured.values("experts"), before));

  ASSERT_EQ(result.params.at(3).name, "experts");
  const auto& metrics = result.params[3].values;
  EXPECT_NEAR(metrics.at("weight_norm"), norm_of(before), 1e-5);
  EXPECT_NEAR(metrics.at("grad_norm"), norm_of(random_gradients()(assorted_params()[3], 3, before)), 1e-5);
  EXPECT_NEAR(metrics.at("update_norm"), moved, 1e-5 * moved);
  EXPECT_NEAR(metrics.at("update_rms"), moved / std::sqrt(154), 1e-5 * moved);
  EXPECT_TRUE(same_bits(measured.run(2).values(), plain.run(5).values()));
}

TEST_P(EveryRule, AsksTheSystemForNoMemoryOnceItsCycleHasRun) {
  OptimizerRig rig(cpu(), config("state_dtype: int8"));
  rig.run(6);
  const int64_t before = cpu().allocator().stats().system_allocations;
  rig.run(12);
  EXPECT_EQ(cpu().allocator().stats().system_allocations, before);
}

INSTANTIATE_TEST_SUITE_P(, EveryRule, testing::ValuesIn(rule_names()),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace lathe
