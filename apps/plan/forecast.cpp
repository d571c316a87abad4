#include "apps/plan/forecast.h"

#include <algorithm>

#include "apps/train/session.h"
#include "dist/pipeline/schedule.h"
#include "dist/zero/scratch.h"
#include "runtime/base/integer.h"
#include "runtime/cudnn_shape.h"

namespace lathe {
namespace {

// Inputs and targets as int32: on the device, in the batch being used, and in the one being read.
constexpr int64_t kBytesPerBatchToken = 24;

// Follows one stage's actions. A live pass also keeps its output, and a transfer its message.
double peak_of(const std::vector<Action>& actions, const std::vector<ActivationBytes>& passes, double stream) {
  const int last = static_cast<int>(passes.size()) - 1;
  double live = last > 0 ? kSendsUnderWay * stream : 0;
  double peak = 0;
  for (const Action& action : actions) {
    if (action.kind == Action::Kind::receive) live += stream;
    if (action.kind != Action::Kind::run) continue;
    const bool is_forward = action.pass == Pass::forward;
    const ActivationBytes& pass = passes[action.virtual_stage];
    const double held = pass.held + (action.virtual_stage < last ? stream : 0);
    if (action.virtual_stage != (is_forward ? 0 : last)) live -= stream;  // the pass counts what it has received
    if (!is_forward) live -= held;
    peak = std::max(peak, live + std::max(pass.peak, held));
    if (is_forward) live += held;
  }
  return peak;
}

// In reproducible mode, a host forms each micro-batch's gradient of a stack of experts apart from the sum.
double gradient_term_bytes(const RunConfig& config, const Grid& grid) {
  const ModelConfig& model = config.model;
  if (!config.dist.reproducible || grid.expert_parallel == 1) return 0;
  const int64_t hosted = model.moe.value().experts / grid.expert_parallel;
  const int64_t rows = hosted * model.hidden * (is_gated(model.activation) ? 2 : 1);
  return static_cast<double>(rows) * static_cast<double>(model.dim) * sizeof(float);
}

}  // namespace

std::vector<RankForecast> forecast(const RunConfig& config, const Registry& registry, const ShardPlan& plan,
                                   const Platform& platform) {
  const std::vector<RankCost> costs =
      rank_costs(registry, plan, {platform.precision, config.train.micro_batches(), platform.has_reduce});
  const std::vector<int64_t> activations =
      activations_by_stage(config, plan.grid, layers_between(cuts_of(config), config.model), platform);
  const std::vector<int64_t> scratch =
      update_scratch_bytes(registry, config.optimizer, plan, platform.device, platform.threads);
  std::vector<RankForecast> ranks;
  ranks.reserve(costs.size());
  for (int rank = 0; rank < plan.world_size(); ++rank) {
    ranks.push_back({costs[rank], activations[plan.grid.stage_of(rank)], scratch[rank]});
  }
  return ranks;
}

int fullest_rank(const std::vector<RankForecast>& ranks) {
  return static_cast<int>(std::ranges::max_element(ranks, {}, &RankForecast::memory_bytes) - ranks.begin());
}

std::vector<LayerRange> layers_between(const std::vector<int64_t>& cuts, const ModelConfig& model) {
  std::vector<LayerRange> layers(cuts.size() + 1, {0, model.layers + 1});
  for (size_t i = 0; i < cuts.size(); ++i) layers[i].end = layers[i + 1].begin = cuts[i];
  return layers;
}

std::vector<int64_t> activations_by_stage(const RunConfig& config, const Grid& grid,
                                          const std::vector<LayerRange>& layers, const Platform& platform) {
  const TrainConfig& train = config.train;
  const PassShape shape{
      train.micro_batch_size * train.seq_len,
      platform.device,
      platform.precision.compute,
      train.recompute,
      grid.expert_parallel > 1 ? std::min<double>(config.dist.expert_capacity, grid.expert_parallel) : 0,
      config.dist.expert_capacity < grid.expert_parallel,
      platform.precision.fp8};
  std::vector<ActivationBytes> passes;
  passes.reserve(layers.size());
  for (const LayerRange& range : layers) passes.push_back(activations_of(config.model, range, shape));

  const int64_t rounds = ceil_div(train.micro_batches(), grid.data_parallel);
  const double others =
      static_cast<double>(kBytesPerBatchToken * rounds * shape.tokens) + gradient_term_bytes(config, grid);
  const int64_t workspace = attention_workspace_bytes(config, platform);
  // By then a schedule has begun to repeat itself.
  const PipelineSchedule schedule =
      make_schedule(grid.pipeline, grid.chunks, std::min<int64_t>(rounds, 4 * grid.pipeline));
  std::vector<int64_t> bytes;
  bytes.reserve(grid.pipeline);
  for (const std::vector<Action>& actions : schedule.actions) {
    const double peak = peak_of(actions, passes, stream_bytes(config, platform));
    bytes.push_back(static_cast<int64_t>(std::min(peak + others, 0x1p60)) + workspace);
  }
  return bytes;
}

int64_t attention_workspace_bytes(const RunConfig& config, const Platform& platform) {
  const TrainConfig& train = config.train;
  if (!platform.has_cudnn || train.document_mask) return 0;  // which cuDNN does not take
  int64_t most = 0;
  for (int64_t layer = 0; layer < config.model.layers; ++layer) {
    const auto shape = cuda::cudnn_shape(train.micro_batch_size, train.seq_len, config.model.head_layout(),
                                         platform.precision.compute, config.model.mask(layer));
    if (shape) most = std::max(most, shape->workspace_bytes(train.deterministic_attention));
  }
  return most;
}

double stream_bytes(const RunConfig& config, const Platform& platform) {
  return static_cast<double>(config.train.micro_batch_size * config.train.seq_len) *
         static_cast<double>(config.model.dim * size_of(platform.precision.compute));
}

}  // namespace lathe
