// An average of the weights, as optax's debiased `ema`. It gives the evaluation weights, and training never reads it.
//
//   average = average + (1 - b) / (1 - b^t) (p - average)         after the step
#pragma once

#include <memory>

#include "optim/state/rule_state.h"

namespace lathe {

// It is a rule that moves no weight, and runs on the trained parameters after their own rules.
std::unique_ptr<Rule> make_weight_ema(double decay);

// An element rule saves that pass if it gets this as Step::average. `state` is weight_ema's, for the rule's segments.
WeightAverage average_of(const RuleState& state, double decay, int64_t t);

}  // namespace lathe
