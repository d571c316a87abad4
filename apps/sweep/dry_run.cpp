#include "apps/sweep/dry_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "apps/plan/forecast.h"
#include "apps/sweep/tally.h"
#include "apps/sweep/trunks.h"
#include "apps/sweep/workers.h"
#include "apps/terminal.h"
#include "apps/train/session.h"
#include "model/cost.h"
#include "runtime/base/integer.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

// Metrics and logs, rounded up.
constexpr int64_t kLogBytesPerStep = 500;
constexpr int64_t kLogBytesPerTrial = 20'000;

struct TrialCost {
  int64_t steps = 0;
  int64_t tokens = 0;          // in whole steps
  double flops_per_token = 0;  // of the forward and backward passes
  int64_t kept_bytes = 0;
  int64_t temporary_bytes = 0;  // only while the trial runs
  int64_t stem_bytes = 0;       // if it has a stem
};

TrialCost cost_of(const Trial& trial, bool keeps_checkpoints) {
  RunConfig config = trial.config();
  config.dist = {};  // a checkpoint holds what one process would
  const TrainConfig& train = config.train;
  Weights weights;
  const Transformer model(config.model, weights);
  const ShardPlan plan = plan_run(config, model, weights.registry(), 1);
  const int64_t checkpoint_bytes = weights.registry().parameter_count() * int64_t{sizeof(float)} +
                                   forecast(config, weights.registry(), plan, {})[0].state_bytes;

  // A checkpoint is written before the oldest is pruned.
  const int64_t saves = train.checkpoint_every > 0 ? ceil_div(train.steps, train.checkpoint_every) : 1;
  const int64_t kept = keeps_checkpoints ? std::min(saves, train.keep_last) : 0;
  const int64_t most = std::min(saves, train.keep_last + 1);
  return {train.steps,
          train.batch_sizes().tokens_after(0, train.steps),
          training_flops_per_token(config.model, train.seq_len),
          kLogBytesPerTrial + train.steps * kLogBytesPerStep + kept * checkpoint_bytes,
          (most - kept) * checkpoint_bytes,
          std::min(saves, train.keep_last) * checkpoint_bytes};
}

// The values of a trial that is not yet certain to run are a guess.
std::string describe_values(const Trial& trial, const SweepPlan& certain) {
  std::string values = describe(trial.record.values);
  if (values.empty() || certain.standings.contains(&trial)) return values;
  return trial.record.role == TrialRole::repeat ? "the best" : values + " (if no better value is found first)";
}

// One line for each reason why budgets under wsd share no trunk.
std::string describe_obstacles(const SweepConfig& config) {
  std::map<std::string, std::vector<std::string>> arms;  // by obstacle
  for (const Arm& arm : config.arms) {
    const std::string obstacle = find_forks(arm, arm.space.start).obstacle;
    if (!obstacle.empty()) arms[obstacle].push_back(arm_and_size(arm.name, arm.size));
  }
  std::string text;
  for (const auto& [obstacle, names] : arms) {
    text +=
        labelled("trunk", fmt::format("the budgets of {} share none, since {}", join_words(names, "and"), obstacle));
  }
  return text;
}

}  // namespace

std::string describe_forecast(const SweepConfig& config, Planner& planner) {
  const SweepPlan certain = planner.plan();
  const SweepPlan plan = planner.forecast();
  Trunks trunks(config, planner);
  const std::vector<int64_t> tokens_left = trunks.tokens_to_train(plan);
  size_t width = 3;
  for (const Arm& arm : config.arms) width = std::max(width, arm_and_size(arm.name, arm.size).size());
  const auto row = [&](const auto&... cells) {
    return fmt::format("{1:<{0}}{2:>9}{3:>6}{4:>9}{5:>10}{6:>10}{7:>10}  {8:<10}{9}\n", width, cells...);
  };

  std::string text = row("arm", "tokens", "seed", "steps", "FLOPs", "peak disk", "kept", "state", "values");
  const bool keeps_all = config.keep_checkpoints == Keeping::all;
  int64_t tokens = 0;
  int64_t unshared_tokens = 0;
  double flops = 0;
  int64_t kept_bytes = 0;
  int64_t stem_bytes = 0;
  std::vector<int64_t> temporary;  // of each trial that is still to run
  for (size_t i = 0; i < plan.trials.size(); ++i) {
    const Trial& trial = *plan.trials[i];
    const TrialRecord& record = trial.record;
    const bool wins = plan.standings.at(&trial) == Standing::won;
    const TrialCost cost = cost_of(trial, keeps_all || (wins && config.keep_checkpoints == Keeping::winners));
    const int64_t own_tokens = cost.tokens - (record.has_ended() ? 0 : record.tokens - tokens_left[i]);
    const double own_flops = static_cast<double>(own_tokens) * cost.flops_per_token;
    text += row(arm_and_size(record.arm, record.size), format_count(record.tokens), record.seed, cost.steps,
                fmt::format("{:.2e}", own_flops), format_bytes(cost.kept_bytes + cost.temporary_bytes),
                format_bytes(cost.kept_bytes), name_of(record.state), describe_values(trial, certain));
    if (record.has_ended()) continue;
    tokens += own_tokens;
    unshared_tokens += cost.tokens;
    flops += own_flops;
    kept_bytes += cost.kept_bytes;
    if (trunks.has_stem(trial)) (keeps_all ? kept_bytes : stem_bytes) += cost.stem_bytes;
    temporary.push_back(cost.temporary_bytes);
  }

  const std::vector<Worker> workers = make_workers(config, trunks.count_independent(plan));
  const char* more = certain.may_grow(config) ? "; coordinate descent adds more when it finds a better value" : "";
  text += "\n" + labelled("trials", fmt::format("{} of {} to run, {}{}", temporary.size(), plan.trials.size(),
                                                describe(workers, config.placement), more));
  std::ranges::sort(temporary, std::greater());
  temporary.resize(workers.size());
  const int64_t peak_bytes = std::accumulate(temporary.begin(), temporary.end(), kept_bytes + stem_bytes);
  text += labelled("training", describe_tokens(tokens, unshared_tokens)) + describe_obstacles(config);
  text += labelled("compute", fmt::format("{:.2e} FLOPs, without updates and validation", flops));
  return text + labelled("disk", fmt::format("about {} more in {}, and up to {} on the way", format_bytes(kept_bytes),
                                             config.out.string(), format_bytes(peak_bytes)));
}

}  // namespace lathe
