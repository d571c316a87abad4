// The last stage of every step. A rule gives a direction u, and this turns it into the new weight. Element rules come
// here through Element::step, and matrix rules through the Direction that they return. Both inline it into the pass
// that writes the weights, so what is added here acts under every rule, on every device.
#pragma once

#include <cstdint>

#include "optim/modifiers/cautious_decay.h"
#include "optim/modifiers/cautious_mask.h"
#include "optim/modifiers/modifiers.h"
#include "runtime/portable.h"

namespace lathe {

enum class Decay : uint8_t {
  decoupled,   // p = p - lr (u + wd p)
  after_step,  // p = (p - lr u) (1 - lr wd)
  none,        // p = p - lr u
};

// Which modifiers the code looks at. A CPU has a loop for each, so that those that are off cost nothing.
enum class Stage : uint8_t { plain, cautious_decay, all };

// What the modifiers that need sums come to, for one unit. modified_pass.h finds them.
struct UnitScales {
  float direction = 1;
  float weights = 1;
};

// For one unit in one step.
struct WeightUpdate {
  float lr;
  float weight_decay;

  Stage stage = Stage::plain;
  CautiousMask mask = CautiousMask();
  CautiousDecay cautious_decay = CautiousDecay();
  UnitScales scales{};
  mutable float direction = 0;  // the last that was handed over, as modified and per unit of lr: for rehearsals

  LATHE_HOST_DEVICE void turn_on(const Modifiers& modifiers) {
    if (modifiers.cautious_decay) stage = Stage::cautious_decay;
    if (modifiers.need_sums()) stage = Stage::all;
    mask = CautiousMask(modifiers.cautious_mask);
    cautious_decay = CautiousDecay(modifiers.cautious_decay);
  }

  // What the step subtracts from the weight p, whose clipped gradient is g. `lr_scale` multiplies the learning rate,
  // in the decay too.
  LATHE_HOST_DEVICE float descent_of(float p, float g, float u, Decay decay, float lr_scale) const {
    if (stage == Stage::all) u = mask(u, g) * scales.direction;
    direction = lr_scale * u;
    const float rate = stage == Stage::plain ? weight_decay : cautious_decay(weight_decay, u, p);
    const float step_size = lr * lr_scale;
    const float decayed = decay == Decay::after_step ? p - step_size * u : (decay == Decay::none ? 0 : p);
    return step_size * (u + rate * decayed);
  }

  LATHE_HOST_DEVICE float new_weight(float p, float g, float u, Decay decay, float lr_scale = 1) const {
    const float after = p - descent_of(p, g, u, decay, lr_scale);
    return stage == Stage::all ? after * scales.weights : after;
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
  float uses_rule_decay;  // 0, or the factor on it: a float, so that loops over it vectorise

  LATHE_HOST_DEVICE WeightUpdate at(ScheduledValues now) const {
    return {peak_lr * now.lr_factor, fixed_decay + uses_rule_decay * now.weight_decay};
  }
};

}  // namespace lathe
