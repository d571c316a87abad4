// What the recorded cases leave out: defaults, schedules, uneven blocks, metrics and lathe's own guards.
#include <fmt/core.h>

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numbers>
#include <numeric>

#include "runtime/config/yaml.h"
#include "runtime/device.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

Device& cpu() { return open_device(DeviceKind::cpu); }

OptimizerRig on_matrix(const std::string& config, const Shape& shape, float initial = 0) {
  return {cpu(), config, {{.name = "w", .shape = shape, .init = {.mean = initial}}}};
}

GradientFunction fixed(const std::vector<float>& values) {
  return [values](const ParamInfo& /*param*/, int64_t /*step*/, const auto& /*weights*/) { return values; };
}

double metric(OptimizerRig& rig, const std::vector<float>& gradient, const std::string& name) {
  return rig.step(fixed(gradient), {.param_metrics = true}).params.at(0).values.at(name);
}

TEST(Rules, HaveThePublishedDefaults) {
  const std::string ns = "ns_steps: 5, ns_eps: 1.0e-07, ns_coefficients: quintic, ns_precision: auto, update_scale: ";
  const std::string low_rank =
      "0.01, weight_decay: 0, beta1: 0.9, beta2: 0.999, eps: 1.0e-06, rank: 128, update_proj_gap: 200, alpha: 0.25,";
  const std::string kl =
      "0.0001, weight_decay: 0.01, beta1: 0.9, beta2: 0.98, shampoo_beta: 0.98, eps: 1.0e-08, "
      "precondition_frequency: 10, init_factor: 0.1, block_size: 0, guards: true,";
  const std::map<std::string, std::string> expected{
      {"sgd", "0.01, weight_decay: 0, momentum: 0.9, nesterov: false,"},
      {"adamw", "0.0006, weight_decay: 0.1, beta1: 0.9, beta2: 0.95, eps: 1.0e-08, nesterov: false,"},
      {"lion", "0.0001, weight_decay: 0.1, beta1: 0.9, beta2: 0.99,"},
      {"signum", "0.0001, weight_decay: 0.1, momentum: 0.9, nesterov: false,"},
      {"sophia", "0.0001, weight_decay: 0.1, beta1: 0.965, beta2: 0.99, rho: 0.04, hessian_interval: 10,"},
      {"ademamix",
       "0.001, weight_decay: 0.1, beta1: 0.9, beta2: 0.999, eps: 1.0e-08, beta3: 0.9999, alpha: 2, alpha_warmup: 0, "
       "beta3_warmup: 0,"},
      {"adafactor",
       "0.01, weight_decay: 0, beta1: 0, decay_rate: 0.8, eps: 1.0e-30, clip_threshold: 1, scale_parameter: true, "
       "min_scale: 0.001,"},
      {"adamuon", "0.0006, weight_decay: 0.1, momentum: 0.95, nesterov: true, " + ns + "match_adamw, eps: 1.0e-08,"},
      {"dion", "0.01, weight_decay: 0.01, momentum: 0.95, rank_fraction: 1, eps: 1.0e-08, update_scale: spectral,"},
      {"apollo",
       "0.01, weight_decay: 0, beta1: 0.9, beta2: 0.999, eps: 1.0e-06, rank: 128, update_proj_gap: 200, scale: 1, "
       "scale_type: channel,"},
      {"rmsprop", "0.0006, weight_decay: 0.1, beta1: 0.9, beta2: 0.99, eps: 1.0e-08,"},
      {"adopt", "0.001, weight_decay: 0.1, beta1: 0.9, beta2: 0.9999, eps: 1.0e-06, variant: official,"},
      {"cautious", "0.0006, weight_decay: 0.1, beta1: 0.9, beta2: 0.95, eps: 1.0e-08,"},
      {"lamb", "0.001, weight_decay: 0.01, beta1: 0.9, beta2: 0.999, eps: 1.0e-06, trust_min: 0, trust_max: .inf,"},
      {"mars",
       "0.003, weight_decay: 0.1, beta1: 0.95, beta2: 0.99, eps: 1.0e-08, gamma: 0.025, max_norm: 1, clip_scope: "
       "tensor,"},
      {"adam_mini", "0.0006, weight_decay: 0.1, beta1: 0.9, beta2: 0.95, eps: 1.0e-08, partition: hessian,"},
      {"muon", "0.02, weight_decay: 0, momentum: 0.95, nesterov: true, " + ns + "keller,"},
      {"normuon", "0.02, weight_decay: 0, momentum: 0.95, nesterov: true, " + ns + "keller, beta2: 0.95,"},
      {"scion", "0.00025, weight_decay: 1, momentum: 0.9, radius: 50, sign_radius: 3000, " + ns + "spectral,"},
      {"soap",
       "0.003, weight_decay: 0.01, beta1: 0.95, beta2: 0.95, shampoo_beta: 0.95, eps: 1.0e-08, "
       "precondition_frequency: 10, max_precond_dim: 10000, block_size: 0, variant: official, allow_tf32: false, "
       "guards: true,"},
      {"kron",
       "0.0003, weight_decay: 0.1, beta1: 0.9, precond_lr: 0.1, precond_init_scale: 1, max_precond_dim: 8192, "
       "block_size: 0, update_prob: 0.05, update_prob_flat_start: 500, normalize_grads: false, guards: true,"},
      {"shampoo",
       "0.001, weight_decay: 0.1, beta1: 0.9, beta2: 0.95, eps: 1.0e-08, shampoo_beta: 0.95, shampoo_eps: 1.0e-12, "
       "exponent: 0.25, graft_type: adam, precondition_frequency: 10, max_precond_dim: 10000, block_size: 0,"},
      {"kl_shampoo", kl},
      {"kl_soap", kl},
      {"splus",
       "0.1, weight_decay: 0.01, beta1: 0.9, beta2: 0.999, precondition_frequency: 100, max_precond_dim: 10000, "
       "nonstandard_scale: 0.001,"},
      {"fira", low_rank},
      {"galore", low_rank}};
  for (const auto& [name, defaults] : expected) {
    Section keys(parse_yaml("name: " + name, "test"));
    read_optimizer_config(keys);
    EXPECT_TRUE(mentions(to_yaml(keys.resolved(), true), {"lr: " + defaults + " no_decay_roles: [norm, bias]"}));
  }
}

// The CPU takes a few parameters at a time when a rule has sums; the reference takes them all at once.
TEST(Rules, WithSumsDoNotDependOnHowManyParametersShareAPass) {
  const std::vector<ParamInfo> params{{.name = "a", .shape = {700, 1001}, .init = {.std = 1}},
                                      {.name = "b", .shape = {700, 1001}, .init = {.std = 1}},
                                      {.name = "c", .shape = {9, 7}, .init = {.std = 1}}};
  for (const char* config : {"{name: adam_mini, state_dtype: int8}", "{name: mars, clip_scope: global}"}) {
    const auto train = [&](DeviceKind kind) { return OptimizerRig(open_device(kind), config, params).run(2).values(); };
    EXPECT_TRUE(same_bits(train(DeviceKind::cpu), train(DeviceKind::reference))) << config;
  }
}

TEST(AdamW, ATinyEpsDoesNotUnderflow) {
  OptimizerRig rig = on_matrix("{name: adamw, lr: 1, eps: 1e-25}", {1, 2});
  EXPECT_TRUE(is_close(rig.run(1, fixed({0, 1e-15f})).values(), {0, -1}, 1e-6));
}

TEST(Cautious, FloorsTheShareOfUnmaskedElements) {
  OptimizerRig rig = on_matrix("{name: cautious, lr: 1, weight_decay: 0, beta2: 0}", {1, 100});
  const float before = rig.run(1, fixed(std::vector(100, 1.0f))).values()[0];
  std::vector<float> flipped(100, -0.1f);
  flipped[0] = 1;
  EXPECT_NEAR(metric(rig, flipped, "mask_share"), 0.01, 1e-9);
  EXPECT_NEAR(rig.values()[0] - before, -10, 1e-4) << "1 / 0.1, not 1 / 0.01";
}

TEST(Lamb, ClampsItsTrustRatio) {
  // Adam's first direction has elements of size 1, and the weights have size 4.
  for (const auto& [limits, trust] :
       std::map<std::string, double>{{"trust_min: 0", 4}, {"trust_max: 3", 3}, {"trust_min: 5", 5}}) {
    OptimizerRig rig = on_matrix("{name: lamb, lr: 0.1, weight_decay: 0, " + limits + "}", {1, 2}, 4);
    EXPECT_NEAR(metric(rig, {1, -2}, "trust_ratio"), trust, 1e-4);
    EXPECT_NEAR(rig.values()[0], 4 - 0.1 * trust, 1e-4);
  }
}

TEST(Muon, MapsSingularValuesThroughItsPolynomial) {
  double squared_errors = 0;
  std::vector<float> expected(6);
  for (const int i : {0, 1}) {
    double s = (3 + i) / (5 + 0.5);  // ||G|| = 5, and ns_eps is added to it
    for (int round = 0; round < 5; ++round) s = 3.4445 * s - 4.7750 * std::pow(s, 3) + 2.0315 * std::pow(s, 5);
    expected[3 * i] = static_cast<float>(-std::sqrt(1.5) * s);
    squared_errors += std::pow(s * s - 1, 2);
  }
  OptimizerRig rig = on_matrix("{name: muon, lr: 1, momentum: 0, ns_eps: 0.5}", {3, 2});
  EXPECT_NEAR(metric(rig, {3, 0, 0, 4, 0, 0}, "orthogonality_error"), std::sqrt(squared_errors / 2), 1e-4);
  EXPECT_TRUE(is_close(rig.values(), expected, 1e-4));
}

// Rows [3, 5) and columns [6, 7) of a 5 x 7 matrix are the corner that blocks of 3 leave.
std::vector<float> corner(const std::vector<float>& matrix) { return {matrix[27], matrix[34]}; }

TEST(Soap, TreatsAnUnevenBlockAsAMatrixOfItsOwn) {
  const auto gradient = [](const ParamInfo& param, int64_t step, const auto& /*weights*/) {
    const std::vector<float> whole = random_floats(35, step);
    return param.numel() == 35 ? whole : corner(whole);
  };
  const std::string config = "{name: soap, block_size: 3, precondition_frequency: 2}";
  EXPECT_TRUE(is_close(corner(on_matrix(config, {5, 7}).run(7, gradient).values()),
                       on_matrix(config, {2, 1}).run(7, gradient).values(), 1e-5));
}

TEST(Soap, ClampsTheRotatedStep) {
  // With beta2 = 0, v forgets a spike at once while m does not.
  OptimizerRig rig = on_matrix("{name: soap, lr: 1, weight_decay: 0, beta2: 0, max_precond_dim: 0}", {1, 1});
  const float before = rig.run(2, fixed({1e6f})).values()[0];
  EXPECT_FLOAT_EQ(rig.run(1, fixed({1e-3f})).values()[0] - before, -10);
}

TEST(Kron, FitsUnevenBlocksAsMatricesOfTheirOwn) {
  // Equal magnitudes give every block the unit's mean(|M|), and the small scale keeps U under its limit.
  const auto signs = [](const ParamInfo& param, int64_t seed) {
    std::vector<float> whole = random_floats(35, seed);
    for (float& x : whole) x = x > 0 ? 0.1f : -0.1f;
    return param.numel() == 35 ? whole
                               : std::vector<float>{whole[4],  whole[5],  whole[6],  whole[11], whole[12], whole[13],
                                                    whole[18], whole[19], whole[20], whole[25], whole[26], whole[27]};
  };
  const auto factor = [&](const Shape& shape, const std::string& slot) {
    OptimizerRig rig = on_matrix("{name: kron, beta1: 0, block_size: 4}", shape);
    rig.optimizer->set_probe_source([&](const ParamInfo& param, int64_t step) {
      return Tensor::from_floats(cpu(), param.shape, signs(param, 50 + step));
    });
    return rig.run(4, [&](const ParamInfo& param, int64_t step, const auto&) { return signs(param, step); })
        .slot("w", slot);
  };
  EXPECT_TRUE(is_close(factor({5, 7}, "QR_right"), factor({4, 3}, "QR"), 1e-5));
}

TEST(Kron, FitsOnItsSchedule) {
  OptimizerRig rig = on_matrix("{name: kron, update_prob: 0.25, update_prob_flat_start: 3}", {2, 3});
  std::vector<int64_t> fits;
  rig.optimizer->set_probe_source([&](const ParamInfo& param, int64_t step) {
    fits.push_back(step);
    return random_tensor(cpu(), param.shape, step);
  });
  rig.run(8);
  EXPECT_EQ(fits, (std::vector<int64_t>{1, 2, 3, 5, 7})) << "once the probability is below 1, a fit takes two steps";
  rig.optimizer->set_steps_taken(2000);
  fits.clear();
  rig.run(12);
  ASSERT_EQ(fits.size(), 3);
  EXPECT_EQ(fits[2] - fits[0], 8);
}

TEST(Kron, BalancesItsFactorsAtTheHundredthFit) {
  OptimizerRig rig = on_matrix("{name: kron, precond_lr: 1e-9}", {2, 3});
  rig.run(1);
  const std::vector<float> lopsided{16, 0, 0, 16};
  for (const StateTensor& state : rig.optimizer->state()) {
    if (state.slot == "QL") cpu().upload(state.tensor.raw(), lopsided.data(), state.tensor.bytes());
  }
  EXPECT_NEAR(rig.run(98).slot("w", "QL")[0], 16, 1e-3);
  EXPECT_NEAR(rig.run(1).slot("w", "QL")[0], 4, 1e-3);
  EXPECT_NEAR(rig.slot("w", "QR")[0], 4, 1e-3);
}

TEST(Kron, StopsGrowingTheFactorsOfAnIdleParameter) {
  OptimizerRig rig = on_matrix("{name: kron, update_prob: 1}", {3, 4});
  rig.run(5).run(1500, random_gradients(0));
  EXPECT_LT(largest_magnitude(rig.slot("w", "QL")) * largest_magnitude(rig.slot("w", "QR")), 2e4);
  EXPECT_TRUE(all_finite(rig.run(5).values()));
}

TEST(Kron, NormalizedGradientsMakeItBlindToTheirScale) {
  const auto train = [](float size) {
    return on_matrix("{name: kron, normalize_grads: true}", {3, 4}).run(5, random_gradients(size)).values();
  };
  EXPECT_TRUE(is_close(train(1000), train(0.001f), 1e-4));
}

// The gradient is all in row 3, which P must then be, and which the identity's first column would miss.
TEST(Galore, TakesItsProjectionOnlyFromAGradientThatIsNotZero) {
  const GradientFunction last_row = [](const ParamInfo& param, int64_t /*step*/, const std::vector<float>& /*w*/) {
    std::vector<float> gradient(param.numel());
    std::fill_n(gradient.begin() + 18, 6, 0.5f);
    return gradient;
  };
  for (const std::string rule : {"galore", "fira"}) {
    for (const std::string type : {"fp32", "bf16"}) {
      OptimizerRig rig = on_matrix(
          fmt::format("{{name: {}, rank: 1, update_proj_gap: 4, state_dtype: {{P: {}}}}}", rule, type), {4, 6});
      const std::vector<float> before = rig.run(2, random_gradients(0)).values();
      EXPECT_TRUE(is_close(rig.run(1, last_row).slot("w", "P"), {0, 0, 0, 1}, 1e-6)) << rule;
      EXPECT_LT(rig.values()[18], before[18]);
      EXPECT_TRUE(is_close(rig.run(3, random_gradients(0)).slot("w", "P"), {0, 0, 0, 1}, 1e-6)) << rule;
    }
  }
}

TEST(Fira, RecoversAtOnceFromAZeroGradient) {
  OptimizerRig rig = on_matrix("{name: fira, rank: 2}", {4, 6});
  rig.run(3).run(1, random_gradients(0));
  EXPECT_EQ(rig.slot("w", "s_prev")[0], 0);
  EXPECT_EQ(metric(rig, random_floats(24, 9), "limiter_factor"), 1);
  EXPECT_GT(rig.slot("w", "s_prev")[0], 0.1);
}

// A matrix whose singular vectors are orthonormal cosines.
std::vector<float> with_singular_values(const Shape& shape, const std::vector<double>& values) {
  const auto cosine = [](int64_t size, int64_t vector, int64_t i) {
    return std::sqrt(2.0 / size) * std::cos(std::numbers::pi * (i + 0.5) * (vector + 0.5) / size);
  };
  std::vector<float> matrix(shape.numel());
  for (int64_t i = 0; i < shape.numel(); ++i) {
    double sum = 0;
    for (int64_t j = 0; j < std::ssize(values); ++j) {
      sum += values[j] * cosine(shape[0], j, i / shape[1]) * cosine(shape[1], j, i % shape[1]);
    }
    matrix[i] = static_cast<float>(sum);
  }
  return matrix;
}

// What five quintic rounds make of singular values, in doubles, times `scale`.
std::vector<double> after_newton_schulz(std::vector<double> values, double scale) {
  const double norm = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  for (double& s : values) {
    s /= norm;
    for (int round = 0; round < 5; ++round) s = 3.4445 * s - 4.7750 * std::pow(s, 3) + 2.0315 * std::pow(s, 5);
    s *= scale;
  }
  return values;
}

TEST(Muon, StaysAccurateOnOblongMatricesOfAnyCondition) {
  for (const Shape& shape : {Shape{32, 96}, Shape{96, 32}}) {
    const double scale = shape[0] > shape[1] ? std::sqrt(3.0) : 1;
    for (const double ratio : {0.95, 0.6}) {  // conditions of 5 and of 8e6
      std::vector<double> values(32);
      for (int64_t j = 0; j < 32; ++j) values[j] = std::pow(ratio, j);
      OptimizerRig rig(cpu(), "{name: muon, lr: 1, momentum: 0}", {{.name = "w", .shape = shape}});
      rig.step([&](const auto&... /*unused*/) { return with_singular_values(shape, values); });
      EXPECT_TRUE(is_close(rig.values(), with_singular_values(shape, after_newton_schulz(values, -scale)), 1e-4))
          << to_string(shape) << ", ratio " << ratio;
    }
  }
}

}  // namespace
}  // namespace lathe
