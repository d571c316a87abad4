// One fused pass over all the parameters of an element-wise rule: what the rule's maths sees, and what the kernels do.
#pragma once

#include <cstdint>

#include "optim/segment.h"
#include "optim/state/storage.h"

namespace lathe {

struct Element {
  float p;  // the weight
  float g;  // its gradient, clipped
  float lr;
  float weight_decay;
  float cols;    // of its matrix
  float factor;  // what finish() returned for its group

  // Moves against the direction u, with decoupled weight decay.
  LATHE_HOST_DEVICE float step(float u) const { return p - lr * (u + weight_decay * p); }
};

// What one element, or one span, adds to its group's sums.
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
  float lr_factor;
  float grad_scale;
  RandomStream weight_noise;
  bool record_change;    // replace each gradient by its weight's change
  Terms* span_sums;      // written by measure
  const float* factors;  // per group, read by apply; null if the rule has no groups

  // The fields that all elements of a segment share.
  LATHE_HOST_DEVICE Element element_of(const Segment& segment) const {
    return {0, 0, segment.lr * lr_factor, segment.weight_decay, segment.cols, 1};
  }
};

}  // namespace lathe
