// A step under modifiers that need sums of the direction. They come down to two numbers for each unit, its UnitScales.
// To take the sums, the rule's update is *rehearsed*: a measure pass runs it on copies of the state, and stores
// nothing. That needs no memory for u, and the sums are taken in the order that gives the same bits on any ranks. A
// matrix rule comes here too, as an element rule whose one slot is the direction that it has computed.
#pragma once

#include "optim/element/run_pass.h"
#include "optim/element/sums.h"
#include "runtime/base/function_ref.h"

namespace lathe {

template <class Math>
concept HasHeading = requires { &Math::heading; };

// Counts the elements whose direction agrees with their gradient, and those that have a gradient.
template <class Math>
struct RehearseMask {
  Math math;

  template <class... Slots>
  LATHE_HOST_DEVICE Terms measure(Element e, Slots... slots) const {
    if constexpr (HasHeading<Math>) {
      e.direction = math.heading(e, slots...);
    } else {
      e.stage = Stage::plain;
      math.update(e, slots...);
    }
    return {agreement(e.direction, e.g) > 0 ? 1.0f : 0, e.g != 0 ? 1.0f : 0};
  }
};

// Sums the squares of the direction and of the new weights, as the modifiers leave them so far.
template <class Math>
struct RehearseNorms {
  Math math;

  template <class... Slots>
  LATHE_HOST_DEVICE Terms measure(Element e, Slots... slots) const {
    e.stage = Stage::all;
    const float after = math.update(e, slots...);
    return {e.direction * e.direction, after * after};
  }
};

using Rehearsal = FunctionRef<void(const ElementPass&)>;

// On the device, each segment's unit's Sums over all ranks.
Tensor rehearse(Rehearsal rehearsal, const SegmentTable& table, ProcessGroup* peers, ElementPass pass);

// On the device, each segment's UnitScales.
Tensor find_unit_scales(Rehearsal mask, Rehearsal norms, const SegmentTable& table, ProcessGroup* peers,
                        ElementPass pass, const Step& step);

inline namespace LATHE_FLAVOR {

// run_apply, after any rehearsals. `table` holds the pass's segments.
template <size_t Slots, class Math>
void run_step(const Math& math, const SegmentTable& table, ProcessGroup* peers, ElementPass pass, const Step& step) {
  Device& device = table.device();
  Tensor scales;
  if (pass.modifiers.need_sums()) {
    const auto mask = [&](const ElementPass& on) { run_measure<Slots>(device, RehearseMask<Math>{math}, on); };
    const auto norms = [&](const ElementPass& on) { run_measure<Slots>(device, RehearseNorms<Math>{math}, on); };
    scales = find_unit_scales(mask, norms, table, peers, pass, step);
  }
  pass.scales = scales.data<UnitScales>();
  run_apply<Slots>(device, math, pass);
}

}  // namespace LATHE_FLAVOR
}  // namespace lathe
