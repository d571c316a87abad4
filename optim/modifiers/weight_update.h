// The last stage of every step. A rule gives a direction u, and this turns it into the new weight. Element rules come
// here through Element::step, and matrix rules through the Direction that they return. Both inline it into the pass
// that writes the weights, so what is added here acts under every rule, on every device, with no further pass.
#pragma once

#include <cstdint>

#include "runtime/portable.h"

namespace lathe {

enum class Decay : uint8_t {
  decoupled,   // p = p - lr (u + wd p)
  after_step,  // p = (p - lr u) (1 - lr wd)
  none,        // p = p - lr u
};

// For one parameter in one step.
struct WeightUpdate {
  float lr;
  float weight_decay;

  // p is the weight and g its clipped gradient. `lr_scale` multiplies the learning rate, in the decay too.
  LATHE_HOST_DEVICE float new_weight(float p, float /*g*/, float u, Decay decay, float lr_scale = 1) const {
    const float step_size = lr * lr_scale;
    const float decayed = decay == Decay::after_step ? p - step_size * u : (decay == Decay::none ? 0 : p);
    return p - step_size * (u + weight_decay * decayed);
  }
};

// What the schedules give all of a rule's parameters in one step.
struct ScheduledValues {
  float lr_factor = 1;
  float weight_decay = 0;
};

// For one parameter in all steps.
struct UpdateSettings {
  float peak_lr;
  float fixed_decay;      // from a parameter group
  float uses_rule_decay;  // 1 or 0: a float, so that loops over it vectorise

  LATHE_HOST_DEVICE WeightUpdate at(ScheduledValues now) const {
    return {peak_lr * now.lr_factor, fixed_decay + uses_rule_decay * now.weight_decay};
  }
};

}  // namespace lathe
