#include "optim/modifiers/modified_pass.h"

#include <cfloat>

#include "optim/modifiers/graft.h"
#include "optim/modifiers/hyperball.h"

namespace lathe {
namespace {

struct ScaleDirections {
  Modifiers modifiers;
  const Segment* segments;
  UnitTargets targets;
  const Sums* counts;   // from RehearseMask
  const Sums* squares;  // from RehearseNorms
  UnitScales* out;

  LATHE_HOST_DEVICE void operator()(int64_t /*row*/, int64_t i) const {
    const auto size = static_cast<double>(segments[i].unit_size);
    double scale = 1;
    if (modifiers.graft) scale = graft_scale(sqrt(targets.graft_squares[i].first), sqrt(squares[i].first));
    if (modifiers.hyperball) {  // which undoes any other scale but 0
      scale = scale > 0 ? hyperball_scale(targets.radii[i], sqrt(squares[i].first)) : 0;
    } else if (modifiers.cautious_mask) {
      scale *= CautiousMask::scale(static_cast<float>(counts[i].first / size),
                                   static_cast<float>(counts[i].second / size), modifiers.guards);
    }
    out[i] = {static_cast<float>(scale < FLT_MAX ? scale : FLT_MAX), 1};  // infinity times a zero would be NaN
  }
};

struct ScaleWeights {
  const float* radii;
  const Sums* squares;
  UnitScales* out;

  LATHE_HOST_DEVICE void operator()(int64_t /*row*/, int64_t i) const {
    out[i].weights = static_cast<float>(hyperball_scale(radii[i], sqrt(squares[i].second)));
  }
};

void report_mask_shares(const SegmentTable& table, const Tensor& counts, const Step& step) {
  std::vector<Sums> sums(table.on_host().size());
  if (!sums.empty()) table.device().download(sums.data(), counts.raw(), counts.bytes());
  for (size_t i = 0; i < sums.size(); ++i) {
    const Segment& segment = table.on_host()[i];
    if (segment.begin > 0) continue;  // the rank with the unit's start reports it
    step.metrics->push_back({segment.param, "mask_share", sums[i].first / static_cast<double>(segment.unit_size)});
  }
}

}  // namespace

Tensor rehearse(Rehearsal rehearsal, const SegmentTable& table, ProcessGroup* peers, ElementPass pass) {
  const GroupSums sums(table);
  pass.chunk_sums = sums.chunk_sums();
  rehearsal(pass);
  return sums.of_whole_units(peers);
}

Tensor find_unit_scales(Rehearsal mask, Rehearsal norms, const SegmentTable& table, ProcessGroup* peers,
                        ElementPass pass, const Step& step) {
  const Modifiers modifiers = pass.modifiers;
  const int64_t count = pass.segments.count;
  Tensor counts;
  if (modifiers.cautious_mask) counts = rehearse(mask, table, peers, pass);
  if (modifiers.cautious_mask && step.metrics != nullptr) report_mask_shares(table, counts, step);

  // A graft comes before the mask, and Hyperball after it.
  pass.modifiers.cautious_mask = modifiers.cautious_mask && modifiers.hyperball;
  Tensor squares;
  if (modifiers.graft || modifiers.hyperball) squares = rehearse(norms, table, peers, pass);

  Tensor scales = Tensor::empty(table.device(), {count, sizeof(UnitScales)}, DType::u8);
  auto* out = scales.data<UnitScales>();
  for_each_index(
      table.device(), 1, count,
      ScaleDirections{modifiers, pass.segments.table, pass.targets, counts.data<Sums>(), squares.data<Sums>(), out});
  if (modifiers.hyperball) {
    pass.scales = out;
    squares = rehearse(norms, table, peers, pass);
    for_each_index(table.device(), 1, count, ScaleWeights{pass.targets.radii, squares.data<Sums>(), out});
  }
  return scales;
}

}  // namespace lathe
