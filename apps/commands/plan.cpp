// lathe plan: what each rank of a run would hold, compute and receive. It allocates no tensor and opens no device.
#include <algorithm>

#include "apps/commands/commands.h"
#include "apps/plan/report.h"
#include "apps/terminal.h"
#include "apps/train/layout.h"
#include "apps/train/session.h"
#include "dist/launch/launcher.h"
#include "dist/pipeline/schedule.h"
#include "runtime/base/integer.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/cuda/open.h"
#include "runtime/host/parallel.h"

namespace lathe {
namespace {

constexpr size_t kLayoutsListed = 10;
constexpr int64_t kMostRoundsChecked = 4096;  // more would only repeat them

// A batch that `train` would refuse is rounded up, since a world size is often chosen before the batch.
void fit_batch(RunConfig& config, int world_size) {
  const int ranks = grid_for(config, world_size).data_parallel;
  try {
    settle_batch(config, world_size);
  } catch (const InputError& error) {
    TrainConfig& train = config.train;
    if (!train.micro_batch_size_is_given) train.micro_batch_size = ceil_div(train.smallest_batch(), world_size);
    const int64_t smallest = round_up(train.smallest_batch(), train.micro_batch_size * ranks);
    if (train.batch_ramp) train.batch_ramp->from = smallest;
    train.batch_size = round_up(train.batch_size, smallest);
    warn(fmt::format("`train` would refuse this: {}. The plan is for a batch of {} in micro-batches of {}",
                     error.what(), train.batch_size, train.micro_batch_size));
  }
}

Platform platform_for(RunConfig& config, int world_size, const Card* card) {
  const bool has_gpu = card != nullptr || (!config.device && cuda::gpu_count() > 0);
  const DeviceKind device = config.device.value_or(has_gpu ? DeviceKind::cuda : DeviceKind::cpu);
  const bool is_gpu = device == DeviceKind::cuda;
  if (card != nullptr && !is_gpu)
    reject("--card plans for GPUs, but {} = {}; add device=cuda", config.where("device"), name_of(device));
  return {device, settle_precision(config, device), is_gpu && world_size > 1, is_gpu,
          static_cast<int>(config.train.threads.value_or(std::max(1, thread_count() / world_size)))};
}

CardForecast try_card(const PlanReport& report, const Transformer& model, const Card& card) {
  const auto& [config, registry, plan, platform, ranks, on_card] = report;
  const StagedSizes sizes(config, model, sizes_of_blocks(registry, config.optimizer));
  CardForecast result{card, time_passes(config, plan.grid, sizes, platform, card),
                      ranks[fullest_rank(ranks)].memory_bytes() <= card.usable_bytes()};
  result.time.update = update_seconds(plan.loads(), platform, card);
  if (!result.fits) result.instead = search_layouts(config, model, registry, plan.world_size(), platform, card, 1);
  return result;
}

std::string answer(const PlanOptions& options) {
  const Card* card = options.card ? &find_card(*options.card) : nullptr;
  if (options.search && card == nullptr) reject("--search needs a --card: {}", join_words(card_names(), "or"));
  const auto world_size = static_cast<int>(options.world_size);
  RunConfig config = load_run_config(options.config, options.overrides);
  Weights weights;
  const Transformer model(config.model, weights);
  const Registry& registry = weights.registry();
  check_optimizer_fits_model(config, registry);
  const Platform platform = platform_for(config, world_size, card);
  const auto shown = [&](const auto& report) { return options.json ? report.json() + "\n" : report.text(); };

  if (options.search) {
    if (config.dist.reproducible && !config.train.micro_batch_size_is_given) settle_batch(config, world_size);
    return shown(SearchReport{config, world_size, *card,
                              search_layouts(config, model, registry, world_size, platform, *card, kLayoutsListed)});
  }
  fit_batch(config, world_size);
  const ShardPlan plan = plan_run(config, model, registry, world_size);
  if (options.owners) return list_owners(plan, registry);
  const Grid& grid = plan.grid;
  const int64_t rounds = ceil_div(config.train.micro_batches(), grid.data_parallel);
  check(make_schedule(grid.pipeline, grid.chunks, std::min(rounds, kMostRoundsChecked)));
  PlanReport report{config, registry, plan, platform, forecast(config, registry, plan, platform)};
  if (card != nullptr) report.on_card.emplace(try_card(report, model, *card));
  return shown(report);
}

}  // namespace

void plan_command(const PlanOptions& options) {
  require_single_process();
  print_text(answer(options));
  require_output_written();
}

}  // namespace lathe
