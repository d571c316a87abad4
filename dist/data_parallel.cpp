#include "dist/data_parallel.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "dist/zero/sharded_store.h"
#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/device.h"

namespace lathe {

DataParallel::DataParallel(Weights& weights, Communicator& world, ShardPlan plan, Device& device, Precision precision)
    : world_(world), plan_(std::move(plan)) {
  LATHE_REQUIRE(plan_.world_size() == world.size(), "a plan for {} ranks cannot run on {}", plan_.world_size(),
                world.size());
  device.set_batch_invariant(plan_.reproducible);
  if (plan_.is_local()) {
    weights.allocate(device, precision);
    return;
  }
  auto store = std::make_unique<ShardedStore>(weights.registry(), plan_, world, device, precision);
  store_ = store.get();
  weights.attach(std::move(store));
}

std::vector<int64_t> DataParallel::share_of(int64_t micro_batches) const {
  const int64_t end = plan_.stage == 3 ? round_up(micro_batches, world_.size()) : micro_batches;
  std::vector<int64_t> share;
  for (int64_t j = world_.rank(); j < end; j += world_.size()) share.push_back(std::min(j, micro_batches - 1));
  return share;
}

Statistics DataParallel::backward(int64_t micro_batches, FunctionRef<MicroBatchReport(int64_t)> run) {
  LATHE_REQUIRE(micro_batches >= 1, "a step has at least one micro-batch");
  ReducedGradients* gradients = store_ != nullptr ? &store_->gradients() : nullptr;  // one process reduces nothing
  const std::vector<int64_t> share = share_of(micro_batches);
  std::map<std::string, std::vector<Tensor>> reports;
  for (int64_t round = 0; round < ceil_div(micro_batches, world_.size()); ++round) {
    if (gradients != nullptr) gradients->begin_round(round, micro_batches);
    if (round < std::ssize(share)) {
      const MicroBatchReport report = run(share[round]);
      for (const auto& [name, value] : report.values) reports[name].push_back(value);
    }
    if (gradients != nullptr) gradients->end_round();
  }
  if (gradients != nullptr) gradients->finish_rounds();

  std::vector<std::string> names;
  names.reserve(reports.size());
  for (const auto& [name, values] : reports) names.push_back(name);
  if (micro_batches < world_.size()) names = world_.all_gather(names).front();  // some ranks ran nothing
  Statistics statistics;
  for (const std::string& name : names) statistics[name] = gather_results(micro_batches, reports[name]);
  return statistics;
}

std::vector<float> DataParallel::forward(int64_t micro_batches, FunctionRef<Tensor(int64_t)> run) {
  std::vector<Tensor> results;
  for (const int64_t j : share_of(micro_batches)) results.push_back(run(j));
  return gather_results(micro_batches, results);
}

// Reading a result waits for the device, so it comes only when all the work is queued.
std::vector<float> DataParallel::gather_results(int64_t micro_batches, const std::vector<Tensor>& results) {
  if (micro_batches == 0) return {};
  std::vector<float> mine;
  for (const Tensor& result : results) std::ranges::copy(result.to_floats(), std::back_inserter(mine));
  const std::vector<std::vector<float>> by_rank = world_.all_gather(mine);
  // The numbers in one result. This rank may have run nothing, but rank 0 has.
  const int64_t each = std::ssize(by_rank[0]) / ceil_div(micro_batches, world_.size());
  std::vector<float> all;
  for (int64_t j = 0; j < micro_batches; ++j) {
    for (int64_t i = 0; i < each; ++i) all.push_back(by_rank[j % world_.size()].at(j / world_.size() * each + i));
  }
  return all;
}

}  // namespace lathe
