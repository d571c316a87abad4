#include "dist/zero/scratch.h"

#include <map>
#include <set>
#include <tuple>

#include "optim/groups.h"
#include "optim/matrix/batch_size.h"
#include "optim/rule.h"

namespace lathe {

std::vector<int64_t> update_scratch_bytes(const Registry& registry, const OptimizerConfig& optimizer,
                                          const ShardPlan& plan, DeviceKind device, int threads) {
  constexpr int64_t kCopies = 4;
  const std::vector<ParamSettings> settings = param_settings(optimizer, registry);
  std::map<std::tuple<int, int64_t, int64_t, int64_t>, int64_t> units;  // by owner, working size and shape
  for (const Assignment& assignment : plan.assignments) {
    const ParamInfo& param = registry.params()[assignment.param];
    const ParamSettings& own = settings[assignment.param];
    if (own.part == nullptr || own.part->granularity(param) != Granularity::matrix) continue;
    units[{assignment.owner, working_elements(param, own.slots), param.rows(), param.cols()}] +=
        assignment.count / param.unit_size();
  }

  std::set<std::pair<int, int64_t>> batches;  // those of one size share their memory
  for (const auto& [shape, count] : units) {
    const auto& [owner, elements, rows, cols] = shape;
    batches.emplace(owner, elements * std::min(count, units_per_batch(device, threads, elements)));
  }
  std::vector<int64_t> bytes(plan.shard_size);
  for (const auto& [owner, elements] : batches) bytes[owner] += kCopies * elements * size_of(DType::f32);
  return bytes;
}

}  // namespace lathe
