// One fused pass over all the parameters of an element-wise rule: what the rule's maths sees, and what the kernels do.
#pragma once

#include <cstdint>

#include "optim/modifiers/weight_update.h"
#include "optim/segment.h"
#include "optim/state/storage.h"

namespace lathe {

// One weight, with this step's lr and weight_decay.
struct Element : WeightUpdate {
  float p;       // the weight
  float g;       // its gradient, clipped
  float cols;    // of its matrix
  float factor;  // what finish() returned for its group

  // Hands the rule's direction to the shared stage, and returns the new weight.
  LATHE_HOST_DEVICE float step(float u, Decay decay = Decay::decoupled, float lr_scale = 1) const {
    return new_weight(p, g, u, decay, lr_scale);
  }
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
};

inline constexpr int kMaxElementSlots = 3;

struct ElementPass {
  Segments segments;
  SlotView slots[kMaxElementSlots];
  ScheduledValues scheduled;
  float grad_scale;
  RandomStream weight_noise;
  bool record_change;    // replace each gradient by its weight's change
  Terms* chunk_sums;     // written by measure
  const float* factors;  // per group, read by apply; null if the rule has no groups

  // The fields that all elements of a segment share.
  LATHE_HOST_DEVICE Element element_of(const Segment& segment) const {
    return {segment.update.at(scheduled), 0, 0, segment.cols, 1};
  }
};

}  // namespace lathe
