#include "optim/modifiers/hyperball.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/require.h"
#include "runtime/device.h"

namespace lathe {

void check_radii(const OptimizerConfig& config, const Registry& registry, const UnitSums& squares) {
  for (const auto& [unit, sums] : squares) {
    const ParamInfo& param = registry.params()[unit.param];
    if (sums.second > 0 || std::ranges::count(config.hyperball_roles, param.role) == 0) continue;
    reject("optimizer.hyperball_roles keeps the norm of {}, which starts at zero and so could never move; remove {}",
           param.name, name_of(param.role));
  }
}

Radii::Radii(const RuleState& state) {
  if (state.shards.empty()) return;
  slot_.emplace(state.device, StateType::fp32, state.shards, std::vector(state.shards.size(), radius_slot()));
}

void Radii::set(const SegmentTable& table, const UnitSums& squares) const {
  std::vector<float> radii;
  for (const Segment& segment : table.on_host()) {
    radii.push_back(static_cast<float>(std::sqrt(squares.at({segment.param, segment.unit}).second)));
  }
  if (slot_) table.device().upload(on_device(), radii.data(), std::ssize(radii) * size_of(DType::f32));
}

float* Radii::on_device() const { return slot_ ? static_cast<float*>(slot_->view({}).data) : nullptr; }

void Radii::append_to(std::vector<StateTensor>& tensors) const {
  if (slot_) slot_->append_to(tensors);
}

}  // namespace lathe
