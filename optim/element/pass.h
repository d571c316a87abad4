// One fused pass over all the parameters of an element-wise rule: what the rule's maths sees, and what the kernels do.
#pragma once

#include <cstdint>

#include "optim/modifiers/weight_update.h"
#include "optim/segment.h"
#include "optim/state/storage.h"

namespace lathe {

// One weight, with this step's lr and weight_decay.
struct Element : WeightUpdate {
  float p;               // the weight
  float g;               // its gradient, clipped
  float cols;            // of its matrix
  float factor;          // what finish() returned for its group
  float unit_state = 0;  // the first of the rule's kUnitSlots

  // Hands the rule's direction to the shared stage, and returns the new weight.
  LATHE_HOST_DEVICE float step(float u, Decay decay = Decay::decoupled, float lr_scale = 1) const {
    return new_weight(p, g, u, decay, lr_scale);
  }
  // For a rule that moves p in a way of its own: lr (u + wd p), as the modifiers have it.
  LATHE_HOST_DEVICE float descent(float u) const { return descent_of(p, g, u, Decay::decoupled, 1); }
};

// What one element, or one chunk, adds to its group's sums.
struct Terms {
  float first;
  float second = 0;
};

struct Sums {
  double first;
  double second;
};

struct Group {
  Sums sums;
  Sums all;  // over every group that the rule updates; only if its needs_total() is true
  double size;
  float lr = 0;  // in this step; for finish()
};

inline constexpr int kMaxElementSlots = 4;

struct ElementPass {
  Segments segments;
  SlotView slots[kMaxElementSlots];
  ScheduledValues scheduled;
  float grad_scale;
  RandomStream weight_noise;
  bool record_change;         // replace each gradient by its weight's change
  Terms* chunk_sums;          // written by measure
  const float* factors;       // per group, once they are known; null if the rule has no groups
  const float* unit_state;    // per segment, or null
  const float* decay_scales;  // likewise: factors on the weight decay

  Modifiers modifiers;
  UnitTargets targets;
  const UnitScales* scales;  // per segment, once they are known
  WeightAverage average;     // takes in the new weights, as they are stored

  // The fields that all elements of a segment share. It must be the table's own entry, and not a copy.
  LATHE_HOST_DEVICE Element element_of(const Segment& segment) const {
    const int64_t index = &segment - segments.table;
    Element element{segment.update.at(scheduled), 0, 0, segment.cols, 1, unit_state != nullptr ? unit_state[index] : 0};
    if (decay_scales != nullptr) element.weight_decay *= decay_scales[index];
    element.turn_on(modifiers);
    if (scales != nullptr) element.scales = scales[index];
    return element;
  }
};

}  // namespace lathe
