// Which modifiers act on a parameter. weight_update.h applies them, in the order of these members.
#pragma once

#include "runtime/portable.h"

namespace lathe {

struct Modifiers {
  bool graft = false;
  bool cautious_mask = false;
  bool guards = true;  // lathe's own floor for the mask
  bool cautious_decay = false;
  bool hyperball = false;

  // Whether they need sums over each unit's direction.
  LATHE_HOST_DEVICE bool need_sums() const { return graft || cautious_mask || hyperball; }
  bool operator==(const Modifiers&) const = default;
};

// What sets a rule apart from the usual one, and so decides which settings it can have.
struct RuleTraits {
  bool always_masks = false;         // cautious_mask is part of the rule
  bool decays_in_direction = false;  // u includes the decay: no cautious_decay
  bool tracks_its_path = false;      // its state assumes its own steps: no graft or hyperball, and it cannot be a graft
  bool estimates_lr = false;         // from how far all the weights have moved: no lr_scale, and it needs fp32 weights
};

}  // namespace lathe
