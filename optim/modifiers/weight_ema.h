// An average of the weights, as optax's debiased `ema`. It gives the evaluation weights, and training never reads it.
//
//   average = average + (1 - b) / (1 - b^t) (p - average)         after the step
#pragma once

#include <memory>

#include "optim/rule.h"

namespace lathe {

// It is a rule that moves no weight, and runs on all trained parameters after their own rules.
std::unique_ptr<Rule> make_weight_ema(double decay);

}  // namespace lathe
