#include "optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "optim/element/sums.h"
#include "optim/groups.h"
#include "optim/param_metrics.h"
#include "optim/state/rule_state.h"
#include "runtime/base/require.h"
#include "runtime/profile.h"

namespace lathe {
namespace {

// Past this the sum of squares is infinite in fp32, where rules take theirs.
constexpr double kLargestSquaredNorm = 3e38;

void check_cut(const TrainedShard& shard, const Rule& rule) {
  const ParamInfo& param = *shard.info;
  const int64_t multiple = cut_multiple(rule.granularity(param), param);
  const int64_t end = shard.begin() + shard.size();
  const bool whole_units = shard.begin() == 0 && end % param.unit_size() == 0;
  LATHE_REQUIRE(whole_units || (shard.begin() % multiple == 0 && end <= param.unit_size() &&
                                (end == param.unit_size() || end % multiple == 0)),
                "a shard cuts {} where its rule does not allow", param.name);
}

}  // namespace

// A rule, or the part of it that Rule::part_for gives `param`, with its state.
struct Optimizer::Part {
  const RuleConfig* config;
  const ParamInfo* param;
  std::vector<RuleState> states;
};

Optimizer::Optimizer(OptimizerConfig config, Weights& weights, uint64_t seed)
    : config_(std::move(config)), weights_(weights), seed_(seed) {
  ParamStore& store = weights.store();
  const std::vector<ParamInfo>& params = weights.registry().params();
  const std::vector<ParamSettings> settings = param_settings(config_, weights.registry());
  std::vector<TrainedShard> shards;
  for (const Shard& shard : store.shards()) {
    if (settings[shard.param].rule == nullptr) continue;
    shards.push_back({shard, &params[shard.param], settings[shard.param].update()});
    check_cut(shards.back(), *settings[shard.param].part);
  }
  trained_ = std::make_unique<SegmentTable>(store.device(), shards);

  // Every rank makes the same parts in the same order, even empty ones, since they may share sums.
  std::vector<const Rule*> made{nullptr};
  for (size_t first = 0; first < params.size(); ++first) {
    const Rule* part = settings[first].part;
    if (std::find(made.begin(), made.end(), part) != made.end()) continue;
    made.push_back(part);
    StateSetup setup{store.device(), store.dtype(), config_.state_types, {}, nullptr};
    std::copy_if(shards.begin(), shards.end(), std::back_inserter(setup.shards),
                 [&](const Shard& shard) { return settings[shard.param].part == part; });
    for (size_t i = 0; i < params.size(); ++i) {
      if (settings[i].part == part && part->granularity(params[i]) == Granularity::unit) {
        setup.peers = store.shard_group();
      }
    }
    parts_.push_back({settings[first].rule, &params[first], part->make_states(setup)});
  }
}

Optimizer::~Optimizer() = default;

StepResult Optimizer::step(const StepOptions& options) {
  const Span span("optimizer");
  ParamStore& store = weights_.store();
  store.finish_gradients();
  const UnitSums squares = squared_norms(*trained_, store, options.param_metrics);

  StepResult result;
  double total = 0;
  for (const auto& [unit, sums] : squares) {
    const double squared_gradient = sums.first;
    total += squared_gradient;
    if (total < kLargestSquaredNorm) continue;  // false of NaN too
    result.skipped = true;
    result.non_finite_param = weights_.registry().params()[unit.param].name;
    break;
  }
  result.grad_norm = std::sqrt(total);
  if (result.skipped) return result;
  if (options.grad_clip > 0) result.clip_factor = std::min(1.0, options.grad_clip / (result.grad_norm + 1e-6));

  std::vector<RuleMetric> from_rules;
  Step step{.t = ++steps_taken_,
            .grad_scale = static_cast<float>(result.clip_factor),
            .seed = seed_,
            .metrics = options.param_metrics ? &from_rules : nullptr,
            .recorded_probes = probe_source_};
  config_.main.set_step(step.t);
  if (config_.fallback) config_.fallback->set_step(step.t);
  for (const auto& [config, param, states] : parts_) {
    step.scheduled = {static_cast<float>(options.lr_factor), static_cast<float>(config->weight_decay)};
    for (const RuleState& state : states) config->rule->part_for(*param).update_weights(state, step);
  }
  store.values_updated();

  if (options.param_metrics) {
    const UnitSums changes = squared_norms(*trained_, store, false);
    result.params = gather_param_metrics(weights_, squares, changes, from_rules);
  }
  return result;
}

std::vector<StateTensor> Optimizer::state() const {
  std::vector<StateTensor> tensors;
  for (const Part& part : parts_) {
    for (const RuleState& state : part.states) {
      for (const SlotStorage& slot : state.slots) slot.append_to(tensors);
    }
  }
  return tensors;
}

}  // namespace lathe
