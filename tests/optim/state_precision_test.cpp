// Low-precision state: the codes themselves, and that averages stored in them behave as in fp32.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>

#include "optim/groups.h"
#include "optim/state/codec.h"
#include "runtime/device.h"
#include "tests/support/compare.h"
#include "tests/support/optimizer_rig.h"

namespace lathe {
namespace {

// The mean of a rounding over evenly spaced noise.
template <class Round>
double mean_rounded(const Round& round) {
  double sum = 0;
  for (uint32_t i = 0; i < 4096; ++i) sum += round((i << 20) + (1U << 19));
  return sum / 4096;
}

TEST(Codec, RoundingIsUnbiased) {
  for (const float x : {-2.5f, -0.3f, 0.0011f, 0.77777f, 2.99999f, 3.0f}) {
    EXPECT_NEAR(mean_rounded([&](uint32_t noise) { return to_float(round_stochastically(x, noise)); }), x,
                2e-6 * std::abs(x));
    EXPECT_NEAR(mean_rounded([&](uint32_t noise) { return SignedByte::decode(SignedByte::encode(x, 3, noise), 3); }), x,
                2e-4 * std::abs(x));
    const float v = std::abs(x);
    EXPECT_NEAR(
        mean_rounded([&](uint32_t noise) { return NonNegativeByte::decode(NonNegativeByte::encode(v, 3, noise), 3); }),
        v, 2e-4 * v);
  }
}

TEST(Codec, CodesStandForPowersOfTheirShare) {
  EXPECT_EQ(SignedByte::decode(127, 5), 5);
  EXPECT_FLOAT_EQ(SignedByte::decode(static_cast<uint8_t>(-10), 127 * 127), -100);
  EXPECT_EQ(NonNegativeByte::decode(255, 5), 5);
  EXPECT_FLOAT_EQ(NonNegativeByte::decode(51, 625), 1);
}

TEST(Codec, SmallValuesErrTowardsASmallerStep) {
  for (const uint32_t noise : {0U, 0xffffffffU}) {
    EXPECT_EQ(SignedByte::encode(0.99f / (127 * 127), 1, noise), 0);
    EXPECT_EQ(NonNegativeByte::encode(1e-30f, 1e10f, noise), 4);
    EXPECT_EQ(NonNegativeByte::encode(0, 1, noise), 0);
    EXPECT_EQ(SignedByte::encode(0, 0, noise), 0);
    EXPECT_EQ(SignedByte::encode(1e-44f, 1e-44f, noise), 127) << "1 / s would overflow";
    EXPECT_EQ(NonNegativeByte::encode(7, 7, noise), 255);
  }
}

TEST(Codec, NoiseIsUniformAndUnrelatedAcrossElementsAndSteps) {
  constexpr int kCount = 100000;
  const auto noise = [](int step, int i) {
    return Step{.t = step, .recorded_probes = {}}.rounding("v").cheap_bits(i) * 0x1p-32 - 0.5;
  };
  double sum = 0, squares = 0, with_next_element = 0, with_next_step = 0;
  for (int i = 0; i < kCount; ++i) {
    sum += noise(1, i);
    squares += noise(1, i) * noise(1, i);
    with_next_element += noise(1, i) * noise(1, i + 1);
    with_next_step += noise(1, i) * noise(2, i);
  }
  // Four standard errors.
  EXPECT_NEAR(sum / kCount, 0, 4 * 0.289 / std::sqrt(kCount));
  EXPECT_NEAR(squares / kCount, 1.0 / 12, 4 * 0.075 / std::sqrt(kCount));
  EXPECT_NEAR(with_next_element / kCount, 0, 4 / 12.0 / std::sqrt(kCount));
  EXPECT_NEAR(with_next_step / kCount, 0, 4 / 12.0 / std::sqrt(kCount));
}

double mean_of_v(const OptimizerRig& rig) {
  std::vector<StateTensor> state = rig.optimizer->state();
  std::erase_if(state, [](const StateTensor& tensor) { return !tensor.slot.starts_with("v"); });
  const Tensor& stored = state[0].tensor;
  const std::vector<float> floats = state.back().tensor.to_floats();  // the values, or int8's scales
  double sum = 0;
  for (int64_t i = 0; i < stored.numel(); ++i) {
    sum += state.size() == 1 ? floats[i] : floats[i / 64] * std::pow(stored.data<uint8_t>()[i] / 255.0, 4);
  }
  return sum / static_cast<double>(stored.numel());
}

TEST(LowPrecisionState, TheSecondMomentRisesAndDecaysAsInFp32) {
  for (const char* rule : {"adamw", "soap, max_precond_dim: 0"}) {  // the element pass, and a matrix batch
    for (const char* type : {"fp32", "bf16", "int8"}) {
      OptimizerRig rig(open_device(DeviceKind::cpu),
                       fmt::format("{{name: {}, beta2: 0.999, state_dtype: {}}}", rule, type),
                       {{.name = "w", .shape = {32, 64}}});
      const double risen = 1 - std::pow(0.999, 1500);
      EXPECT_NEAR(mean_of_v(rig.run(1500, random_gradients(1))), risen, 0.03 * risen) << rule << " " << type;
      const double decayed = risen * std::pow(0.999, 1000);
      EXPECT_NEAR(mean_of_v(rig.run(1000, random_gradients(0))), decayed, 0.03 * decayed) << rule << " " << type;
    }
  }
}

TEST(LowPrecisionState, TakesTheBytesThatItsTypeImplies) {
  Registry registry;
  registry.add_buffer(0, {{.name = "w", .shape = {64, 128}}});
  const auto per_parameter = [&](const std::string& config) {
    return static_cast<double>(state_bytes(parse_optimizer_config(config), registry)) / (64 * 128);
  };
  EXPECT_EQ(per_parameter("{name: adamw}"), 8);
  EXPECT_EQ(per_parameter("{name: adamw, state_dtype: bf16}"), 4);
  EXPECT_EQ(per_parameter("{name: adamw, state_dtype: int8}"), 2.125);
  EXPECT_EQ(per_parameter("{name: mars, state_dtype: {m: int8, v: bf16}}"), 1.0625 + 2 + 4);
  EXPECT_EQ(per_parameter("{name: normuon, state_dtype: {v: int8}}"), 4 + 4.0 / 128) << "its v is always fp32";
  EXPECT_EQ(per_parameter("{name: soap}"), 8 + 8 * (0.5 + 2));
  EXPECT_EQ(per_parameter("{name: soap, block_size: 32}"), 24);
  EXPECT_EQ(per_parameter("{name: kron, block_size: 32}"), 12);
  EXPECT_EQ(per_parameter("{name: galore, rank: 8}"), 8.0 * (4 * 64 + 8 * 128) / (64 * 128));
  EXPECT_EQ(per_parameter("{name: sgd, momentum: 0}"), 0);
}

TEST(LowPrecisionState, RoundingDependsOnTheSeedButNotOnOtherParameters) {
  const auto train = [](const std::vector<ParamInfo>& params, uint64_t seed) {
    return OptimizerRig(open_device(DeviceKind::cpu), "{name: muon, state_dtype: int8}", params, {}, seed)
        .run(4)
        .values("experts");
  };
  std::vector<ParamInfo> crowded = assorted_params();
  crowded.insert(crowded.begin(), {.name = "same shape", .shape = {7, 11}});
  EXPECT_TRUE(same_bits(train(crowded, 1), train({assorted_params()[3]}, 1)));
  EXPECT_FALSE(same_bits(train(crowded, 2), train(crowded, 1)));
}

}  // namespace
}  // namespace lathe
