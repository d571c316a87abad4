#include "optim/schedule.h"

#include <gtest/gtest.h>

#include "runtime/config/yaml.h"
#include "tests/support/compare.h"

namespace lathe {
namespace {

std::vector<float> factors(const std::string& yaml, int64_t steps) {
  Section keys(parse_yaml(yaml, "test"), "schedule");
  const Schedule schedule = read_schedule(keys, steps);
  std::vector<float> values;
  for (int64_t step = 1; step <= steps; ++step) values.push_back(static_cast<float>(schedule.factor(step)));
  return values;
}

TEST(Schedule, HasFourShapesAfterALinearWarmUp) {
  EXPECT_TRUE(is_close(factors("{name: constant, warmup_steps: 4}", 6), {0.25, 0.5, 0.75, 1, 1, 1}, 1e-7));
  EXPECT_TRUE(is_close(factors("{name: linear, warmup_steps: 2}", 6), {0.5, 1, 1, 0.75, 0.5, 0.25}, 1e-7));
  EXPECT_TRUE(is_close(factors("{name: cosine}", 3), {1, 0.75, 0.25}, 1e-7));
  EXPECT_TRUE(is_close(factors("{name: wsd, warmup_fraction: 0.25, decay_fraction: 0.5}", 8),
                       {0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25}, 1e-7));
}

// 1 - sqrt(p) at p = 0, 1/4, 1/2 and 3/4 is 1, 0.5, 0.292893 and 0.133975.
TEST(Schedule, ACooldownHasAShape) {
  EXPECT_TRUE(is_close(factors("{name: wsd, decay_fraction: 0.8, decay_shape: 1-sqrt}", 5),
                       {1, 1, 0.5, 0.292893f, 0.133975f}, 1e-5));
  EXPECT_TRUE(is_close(factors("{name: wsd, decay_fraction: 1, decay_shape: 1-sqrt, final_lr_fraction: 0.5}", 4),
                       {1, 0.75, 0.646447f, 0.566987f}, 1e-5));
  EXPECT_TRUE(is_close(factors("{name: wsd, decay_fraction: 0.75, decay_shape: cosine}", 4), {1, 1, 0.75, 0.25}, 1e-7));
  EXPECT_TRUE(mentions(input_error_of([] { factors("{name: linear, decay_shape: 1-sqrt}", 4); }),
                       {"schedule.decay_shape", "linear"}));
}

TEST(Schedule, DecaysTowardsTheFinalFraction) {
  EXPECT_TRUE(is_close(factors("{name: linear, final_lr_fraction: 0.2}", 4), {1, 0.8f, 0.6f, 0.4f}, 1e-7));
}

TEST(Schedule, AStepOfAnotherSizeWarmsUpToItsEndAndDecaysToItsBeginning) {
  const Schedule schedule{.total_steps = 12, .warmup_steps = 4};
  EXPECT_EQ(schedule.factor_between(0.5, 1), 0.25);
  EXPECT_EQ(schedule.factor_between(3, 6), 1);
  EXPECT_EQ(schedule.factor_between(6.5, 9), 5.5 / 8);
}

TEST(Schedule, RefusesKeysThatConflictOrHaveNoEffect) {
  const auto error_of = [](const std::string& yaml) { return input_error_of([&] { factors(yaml, 10); }); };
  EXPECT_TRUE(mentions(error_of("{warmup_steps: 1, warmup_fraction: 0.1}"), {"both given"}));
  EXPECT_TRUE(mentions(error_of("{name: cosine, decay_fraction: 0.1}"), {"schedule.decay_fraction", "cosine"}));
  EXPECT_TRUE(mentions(error_of("{name: constant, final_lr_fraction: 0.1}"), {"schedule.final_lr_fraction"}));
  EXPECT_TRUE(mentions(error_of("{name: wsd, warmup_steps: 5, decay_fraction: 0.6}"),
                       {"6 steps of decay", "schedule.warmup_steps to 4 or less"}));
}

}  // namespace
}  // namespace lathe
