// Segmented reductions. The measure pass sums each chunk in fp32, and the chunks are then added exactly. Cuts fall
// between chunks, so a sum does not depend on how its unit is sharded.
#pragma once

#include <compare>
#include <map>
#include <vector>

#include "optim/element/pass.h"

namespace lathe {

struct UnitId {
  int64_t param;
  int64_t unit;

  auto operator<=>(const UnitId&) const = default;
};

using UnitSums = std::map<UnitId, Sums>;

class GroupSums {
 public:
  explicit GroupSums(const SegmentTable& table);

  // Where the measure pass writes.
  Terms* chunk_sums() const { return chunk_sums_.data<Terms>(); }

  // Adds up each group's chunks. With peers, or for the total, that takes by_unit() and so a wait for the device.
  void add_chunks(ProcessGroup* peers, bool with_total) const;
  // On the device: each group's sums, followed by the total.
  const Sums* on_device() const { return sums_.data<Sums>(); }
  // The same on the host. Waits for the device.
  std::vector<Sums> download() const;

  // The sums of every unit that is one group, on this rank or a peer. Waits for the device.
  // With `any_groups`, those of every unit.
  UnitSums by_unit(ProcessGroup* peers, bool any_groups = false) const;
  // On the device: for each segment, the Sums of its whole unit, whatever the groups. With peers, waits for the device.
  Tensor of_whole_units(ProcessGroup* peers) const;

 private:
  const SegmentTable& table_;
  Tensor chunk_sums_;
  Tensor sums_;
};

// For each unit, on any rank: first = the sum of its squared gradients, and second = that of its weights if asked for.
UnitSums squared_norms(const SegmentTable& table, ParamStore& store, bool with_weights);

}  // namespace lathe
