// Spans, the work counted in them, and the search for a first NaN.
#include "runtime/profile.h"

#include <gtest/gtest.h>

#include <cmath>

#include "runtime/device.h"
#include "runtime/nan_check.h"
#include "runtime/ops/block.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/general.h"
#include "runtime/ops/layers.h"
#include "runtime/tensor_math.h"
#include "tests/support/random_tensor.h"

namespace lathe {
namespace {

bool contains(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

// Finite at 0, where its derivative is not.
struct RootOfMagnitude {
  static float value(float x) { return std::sqrt(std::abs(x)); }
  static float derivative(float x) { return 0.5f / std::sqrt(std::abs(x)); }
};

class OneLayer : public testing::Test {
 protected:
  OneLayer() {
    weights.allocate(device);
    weights.initialize(1);
  }

  // The sum of the roots of a projection of x [5, 4] to [5, 3].
  void differentiate(const Tensor& x, bool recompute = false) {
    const auto body = [this](const Tensor& rows) {
      return std::vector{elementwise(RootOfMagnitude{}, linear(rows, weight))};
    };
    Tape tape;
    tape.backward(sum(run_branching_block(block, body, tape.watch(x), recompute)[0]));
  }

  std::string first_nan(const Tensor& x, bool recompute = false) {
    const NanCheck check;
    try {
      differentiate(x, recompute);
    } catch (const NonFiniteError& error) {
      return error.what();
    }
    return "none";
  }

  Device& device = open_device(DeviceKind::cpu);
  Weights weights;
  ParamBlock block = weights.add_block("first");
  Param weight = block.add({.name = "w", .shape = {3, 4}, .init = {.std = 1}});
  Tensor input = random_tensor(device, {5, 4}, 1);
};

TEST_F(OneLayer, AProfileHasEachOpInBothDirectionsWithItsWork) {
  Profiler profiler(device);
  differentiate(input);
  const std::vector<SpanEvent> events = profiler.take_events();

  std::vector<SpanEvent> projections;
  for (const SpanEvent& event : events) {
    EXPECT_LE(event.start, event.end);
    if (event.name.name == "linear") projections.push_back(event);
    if (event.parent < 0) continue;
    EXPECT_GE(event.start, events[event.parent].start);
    EXPECT_LE(event.end, events[event.parent].end);
  }
  ASSERT_EQ(projections.size(), 2);
  EXPECT_FALSE(projections[0].name.backward);
  EXPECT_EQ(projections[0].flops, 2 * 5 * 4 * 3);
  EXPECT_EQ(projections[0].bytes, 4 * (5 * 4 + 3 * 4 + 5 * 3));
  EXPECT_TRUE(projections[1].name.backward);
  EXPECT_EQ(projections[1].name.block, "first");
  EXPECT_EQ(projections[1].flops, 2 * projections[0].flops);
  EXPECT_TRUE(profiler.take_events().empty());
}

TEST_F(OneLayer, FiniteValuesPassTheCheck) { EXPECT_EQ(first_nan(input), "none"); }

TEST_F(OneLayer, AnOverflowIsFoundInTheOpThatMadeIt) {
  fill(weight.value(), 1e30f);
  fill(input, 1e30f);
  EXPECT_PRED2(contains, first_nan(input),
               "an infinity first appears in the forward pass of linear in first: in its result");
}

TEST_F(OneLayer, BadWeightsAreBlamedBeforeTheResult) {
  fill(weight.value().at(2), NAN);
  EXPECT_PRED2(contains, first_nan(input),
               "NaN first appears in the forward pass of linear in first: in the weights of w");
}

TEST_F(OneLayer, ALossIsCheckedWithoutATapeToo) {
  fill(weight.value(), 1e30f);
  fill(input, 1e30f);
  const NanCheck check;
  EXPECT_THROW(head_loss(input, weight, random_ids(device, {5}, 3, 1), 3), NonFiniteError);
}

TEST_F(OneLayer, AGradientIsFoundInTheBackwardPassThatMadeIt) {
  fill(input.at(3), 0);
  for (const bool recompute : {false, true}) {
    EXPECT_PRED2(contains, first_nan(input, recompute),
                 "the backward pass of elementwise in first: in the gradient of an input");
  }
  EXPECT_FALSE(NanCheck::is_on());
  EXPECT_NO_THROW(differentiate(input));
}

}  // namespace
}  // namespace lathe
