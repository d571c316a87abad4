// Sorts a matrix rule's units by shape, and feeds them to it in batches.
#include "optim/matrix_rule.h"

#include <algorithm>

#include "optim/matrix/batch_size.h"
#include "runtime/device.h"
#include "runtime/host/parallel.h"

namespace lathe {

std::vector<RuleState> MatrixRule::make_states(const StateSetup& setup) const {
  std::vector<RuleState> states;
  for (std::vector<TrainedShard> rest = setup.shards; !rest.empty();) {
    const ParamInfo& first = *rest[0].info;
    const auto others = std::stable_partition(rest.begin(), rest.end(), [&](const TrainedShard& shard) {
      const ParamInfo& param = *shard.info;
      return param.rows() == first.rows() && param.cols() == first.cols() && param.is_matrix() == first.is_matrix() &&
             slots(param) == slots(first);
    });
    StateSetup alike = setup;
    alike.shards.assign(rest.begin(), others);
    states.emplace_back(*this, alike);
    rest.erase(rest.begin(), others);
  }
  return states;
}

void MatrixRule::update_weights(const RuleState& state, const Step& step) const {
  const ParamInfo& param = *state.shards[0].info;
  const int64_t units = state.table.on_device().count;
  const int64_t per_batch = units_per_batch(state.device.kind(), thread_count(), working_elements(param, slots(param)));
  for (int64_t first = 0; first < units; first += per_batch) {
    MatrixBatch batch(state, first, std::min(per_batch, units - first), step);
    batch.finish(direction(batch));
  }
}

}  // namespace lathe
