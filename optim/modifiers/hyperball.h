// Hyperball (Wen et al.), as in NVIDIA-NeMo/Emerging-Optimizers: a unit stays on the sphere that it started on, and lr
// is the share of the radius by which it moves. It has no decay.
//
//   R = ||p|| before step 1
//   p = p - lr R u / ||u||                then  p = p R / ||p||
#pragma once

#include <optional>
#include <vector>

#include "optim/config.h"
#include "optim/element/sums.h"
#include "optim/state/rule_state.h"

namespace lathe {

// Brings u, and then p, to the length R. Zeros stay.
LATHE_HOST_DEVICE inline double hyperball_scale(double radius, double norm) { return norm > 0 ? radius / norm : 1; }

inline SlotSpec radius_slot() { return {"radius", SlotKind::fp32_only, {1}}; }

// Throws InputError if a unit would have no radius. `squares` is squared_norms() with the weights.
void check_radii(const OptimizerConfig& config, const Registry& registry, const UnitSums& squares);

// R for each segment of a rule's state.
class Radii {
 public:
  explicit Radii(const RuleState& state);

  void set(const SegmentTable& table, const UnitSums& squares) const;
  float* on_device() const;
  void append_to(std::vector<StateTensor>& tensors) const;

 private:
  std::optional<SlotStorage> slot_;  // absent without shards
};

}  // namespace lathe
