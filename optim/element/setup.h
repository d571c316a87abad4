#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "optim/element/pass.h"
#include "optim/rule.h"

namespace lathe {

// What an element rule's update works on: its segments, and its slots in the order it declared them.
struct ElementState {
  SegmentTable table;
  std::vector<SlotStorage> slots;  // none if there are no segments
  ParamStore* peers;

  // A pass that reads and writes the first `element_slots` slots.
  ElementPass pass(const Step& step, size_t element_slots) const;
  // Appends value(group) for every group to the step's metrics. `sums` is GroupSums::download().
  void report(const Step& step, const char* name, const std::vector<Sums>& sums,
              const std::function<double(const Group&)>& value) const;
};

// An updater that allocates the rule's slots, and calls `update` once a step; or with `in_waves`, once for each few
// parameters, so that a CPU's second pass over them finds them in its cache.
std::unique_ptr<Updater> make_element_updater(const Rule& rule, const UpdaterSetup& setup, bool in_waves,
                                              std::function<void(const ElementState&, const Step&)> update);

}  // namespace lathe
