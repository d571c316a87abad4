#include "dist/data_parallel.h"

#include <algorithm>
#include <utility>

#include "dist/pipeline/stage.h"
#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/device.h"

namespace lathe {
namespace {

const Grid& grid_for(const ShardPlan& plan, const Communicator& world) {
  LATHE_REQUIRE(plan.world_size() == world.size(), "a plan for {} ranks cannot run on {}", plan.world_size(),
                world.size());
  return plan.grid;
}

void require_whole_model(const Grid& grid) {
  LATHE_REQUIRE(grid.is_data_parallel(), "a pipeline and expert parallelism need a StagedModel");
}

}  // namespace

DataParallel::DataParallel(Weights& weights, Communicator& world, ShardPlan plan, Device& device, Precision precision)
    : plan_(std::move(plan)), groups_(world, grid_for(plan_, world)) {
  device.set_batch_invariant(plan_.reproducible);
  if (plan_.is_local()) {
    weights.allocate(device, precision);
    return;
  }
  auto store = std::make_unique<ShardedStore>(weights.registry(), plan_, groups_, device, precision);
  store_ = store.get();
  weights.attach(std::move(store), precision.fp8);
}

bool DataParallel::saves(int param) const { return store_ == nullptr || store_->saves(param); }

std::vector<int64_t> DataParallel::share_of(int64_t micro_batches) const {
  const int ranks = plan_.grid.data_parallel;
  const bool repeats = plan_.zero_stage == 3 || plan_.grid.expert_parallel > 1;
  const int64_t end = repeats ? round_up(micro_batches, ranks) : micro_batches;
  std::vector<int64_t> share;
  for (int64_t j = groups_.stage.rank(); j < end; j += ranks) share.push_back(std::min(j, micro_batches - 1));
  return share;
}

Statistics DataParallel::backward(int64_t micro_batches, FunctionRef<MicroBatchReport(int64_t)> run) {
  LATHE_REQUIRE(micro_batches >= 1, "a step has at least one micro-batch");
  require_whole_model(plan_.grid);
  const std::vector<int64_t> share = share_of(micro_batches);
  std::vector<StageReport> reports;
  for (int64_t round = 0; round < ceil_div(micro_batches, world().size()); ++round) {
    if (store_ != nullptr) store_->begin_round(0, round, micro_batches);  // one process reduces nothing
    if (round < std::ssize(share))
      reports.push_back({round * world().size() + world().rank(), 0, run(share[round]).values});
    if (store_ != nullptr) store_->end_round();
  }
  if (store_ != nullptr) store_->finish_rounds();
  std::erase_if(reports, [&](const StageReport& repeated) { return repeated.micro_batch >= micro_batches; });
  return gather_reports(world(), reports);
}

std::vector<float> DataParallel::forward(int64_t micro_batches, FunctionRef<Tensor(int64_t)> run) {
  require_whole_model(plan_.grid);
  std::vector<StageReport> reports;
  for (const int64_t j : share_of(micro_batches)) {
    const Tensor loss = run(j);
    if (j == std::ssize(reports) * world().size() + world().rank()) reports.push_back({j, 0, {{"loss", loss}}});
  }
  return gather_reports(world(), reports)["loss"];
}

Statistics DataParallel::backward(int64_t micro_batches, const StagedModel& model) {
  return weighted_backward(std::vector(std::max<int64_t>(micro_batches, 0), 1.0f / static_cast<float>(micro_batches)),
                           model);
}

Statistics DataParallel::weighted_backward(std::span<const float> loss_weights, const StagedModel& model) {
  const int64_t micro_batches = std::ssize(loss_weights);
  LATHE_REQUIRE(micro_batches >= 1, "a step has at least one micro-batch");
  // A repeated micro-batch would go into the rank's own sum.
  LATHE_REQUIRE(
      plan_.grid.expert_parallel == 1 || plan_.reproducible || plan_.zero_stage >= 2 ||
          micro_batches % plan_.grid.data_parallel == 0,
      "with expert parallelism below ZeRO stage 2, only reproducible mode can share {} micro-batches among {} ranks",
      micro_batches, plan_.grid.data_parallel);
  return run_stages(micro_batches, model, loss_weights);
}

Statistics DataParallel::forward(int64_t micro_batches, const StagedModel& model) {
  return micro_batches > 0 ? run_stages(micro_batches, model, {}) : Statistics();
}

// Without weights there is no backward pass.
Statistics DataParallel::run_stages(int64_t micro_batches, const StagedModel& model,
                                    std::span<const float> loss_weights) {
  const bool has_backward = !loss_weights.empty();
  const Grid& grid = plan_.grid;
  const int64_t rounds = ceil_div(micro_batches, grid.data_parallel);
  const auto [schedule, is_new] = schedules_.try_emplace({rounds, has_backward});
  if (is_new) check(schedule->second = make_schedule(grid.pipeline, grid.chunks, rounds, has_backward));

  const StageOutcome outcome = run_stage(
      schedule->second, {model, plan_, groups_, store_, micro_batches, share_of(micro_batches), loss_weights});
  if (has_backward) most_waves_ = outcome.most_waves;
  if (has_backward && store_ != nullptr) store_->finish_rounds();
  return gather_reports(world(), outcome.reports);
}

int64_t DataParallel::micro_batches_at_once() const {
  return int64_t{plan_.grid.data_parallel} * busy_rounds(plan_.grid.pipeline);
}

}  // namespace lathe
