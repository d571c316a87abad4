// What the Optimizer tells a rule about one step.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "optim/modifiers/weight_update.h"
#include "runtime/random.h"
#include "runtime/registry.h"
#include "runtime/tensor.h"

namespace lathe {

struct Sums;

// The lengths that modifiers aim for: on the device, for each segment of the state that is being updated.
struct UnitTargets {
  const Sums* graft_squares = nullptr;  // `first` is ||A||^2
  const float* radii = nullptr;
};

// Of weight_ema, for the segments of the state that is being updated.
struct WeightAverage {
  float* values = nullptr;  // on the device, laid out like a slot; null if the pass is to keep no average
  float share = 1;          // of the newest weights

  LATHE_HOST_DEVICE float blend(float average, float p) const { return average + share * (p - average); }
};

// For qk_clip: each head's largest attention logit in a step, for each query parameter in the registry's order. An
// empty entry leaves that layer alone.
using MaxLogits = std::vector<std::vector<float>>;

// Supplies recorded probe noise, shaped like the parameter.
using ProbeSource = std::function<Tensor(const ParamInfo& param, int64_t step)>;

// A value that a rule reports about one unit, row or head. A parameter's values are averaged.
struct RuleMetric {
  int param = 0;
  std::string name;
  double value = 0;
};

struct Step {
  int64_t t = 1;  // counts updates, from 1
  ScheduledValues scheduled{};
  float grad_scale = 1;  // clipping: gradients are scaled as they are read
  uint64_t seed = 0;
  // If set, the rule adds its metrics here, and replaces each gradient by the change in its weight.
  std::vector<RuleMetric>* metrics = nullptr;
  ProbeSource recorded_probes;
  UnitTargets targets{};
  WeightAverage average{};  // for element rules only

  // The noise that rounds a slot, or "weights", in this step.
  RandomStream rounding(std::string_view what) const {
    return RandomStream(seed, Purpose::rounding).fork(t).fork(hash_name(what));
  }
};

}  // namespace lathe
