#include "optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "optim/element/sums.h"
#include "optim/groups.h"
#include "optim/matrix_rule.h"
#include "optim/modifiers/graft.h"
#include "optim/modifiers/hyperball.h"
#include "optim/modifiers/qk_clip.h"
#include "optim/modifiers/weight_ema.h"
#include "optim/param_metrics.h"
#include "optim/state/rule_state.h"
#include "runtime/base/require.h"
#include "runtime/profile.h"
#include "runtime/tensor_math.h"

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

void check_precision(const TrainedShard& shard, const RuleConfig& rule) {
  if (shard.master || !rule.traits.estimates_lr) return;
  reject(
      "{}.name = {} measures how far the weights have moved, which bf16 rounding would swamp; set "
      "train.master_weights: true",
      rule.path, rule.name);
}

// Whether there are sums over a unit that ranks may split.
bool shares_sums(const ParamSettings& own, const ParamInfo& param) {
  const Granularity granularity = own.part->granularity(param);
  return granularity == Granularity::unit || (own.modifiers.need_sums() && granularity != Granularity::matrix);
}

// The step for a pass that moves no weight, and so must not record a change.
Step unmeasured(Step step) {
  step.metrics = nullptr;
  return step;
}

// The gradient's norm, whether it is finite, and the factor that clips it.
StepResult judge_gradient(const UnitSums& squares, const Registry& registry, double grad_clip) {
  StepResult result;
  double total = 0;
  for (const auto& [unit, sums] : squares) {
    const double squared_gradient = sums.first;
    total += squared_gradient;
    if (total < kLargestSquaredNorm) continue;  // false of NaN too
    result.skipped = true;
    result.non_finite_param = registry.params()[unit.param].name;
    break;
  }
  result.grad_norm = std::sqrt(total);
  if (grad_clip > 0 && !result.skipped) result.clip_factor = std::min(1.0, grad_clip / (result.grad_norm + 1e-6));
  return result;
}

}  // namespace

// A rule, or the part of it that Rule::part_for gives `param`, under one set of modifiers, with its state.
struct Optimizer::Part {
  const RuleConfig* config;
  const ParamInfo* param;
  std::vector<RuleState> states;
  std::vector<RuleState> grafts{};  // these three have an entry for each state, or none
  std::vector<Radii> radii{};
  std::vector<RuleState> averages{};  // of weight_ema
  bool averages_in_update = false;    // and not in a pass of their own

  const Rule& rule() const { return config->rule->part_for(*param); }

  // Gives each state those of its modifiers.
  void add_modifier_states(const OptimizerConfig& optimizer, const ParamSettings& own) {
    for (const RuleState& state : states) {
      if (own.modifiers.graft) grafts.push_back(make_graft_state(*own.graft, state));
      if (own.modifiers.hyperball) radii.emplace_back(state);
      if (!optimizer.weight_ema) continue;
      averages.emplace_back(*optimizer.weight_ema,
                            StateSetup{state.device, state.compute, state.state_types, state.shards, nullptr});
    }
    // The average must see what qk_clip leaves, and only an element rule has a pass that can take it along.
    averages_in_update =
        optimizer.weight_ema && optimizer.qk_clip == 0 && dynamic_cast<const MatrixRule*>(own.part) == nullptr;
  }

  // `squares` is squared_norms() from before the step.
  void update(const Step& step, const UnitSums& squares, double weight_ema) const {
    for (size_t i = 0; i < states.size(); ++i) {
      Tensor lengths;
      if (!grafts.empty())
        lengths = config->graft[0].rule->part_for(*param).update_as_graft(grafts[i], unmeasured(step));
      if (!radii.empty() && step.t == 1) radii[i].set(states[i].table, squares);
      Step own = step;
      own.targets = {lengths.data<Sums>(), radii.empty() ? nullptr : radii[i].on_device()};
      if (averages_in_update) own.average = average_of(averages[i], weight_ema, step.t);
      rule().update_weights(states[i], own);
    }
  }
};

Optimizer::Optimizer(OptimizerConfig config, Weights& weights, uint64_t seed)
    : config_(std::move(config)), weights_(weights), seed_(seed) {
  ParamStore& store = weights.store();
  const std::vector<ParamInfo>& params = weights.registry().params();
  const std::vector<ParamSettings> settings = param_settings(config_, weights.registry());
  if (config_.qk_clip > 0) qk_clip_ = std::make_unique<QkClip>(config_, weights.registry(), settings);
  std::vector<TrainedShard> shards;
  for (const Shard& shard : store.shards()) {
    if (settings[shard.param].rule == nullptr) continue;
    shards.push_back({shard, &params[shard.param], settings[shard.param].update()});
    check_cut(shards.back(), *settings[shard.param].part);
    check_precision(shards.back(), *settings[shard.param].rule);
  }
  trained_ = std::make_unique<SegmentTable>(store.device(), shards);

  // Every rank makes the same parts in the same order, even empty ones, since they may share sums.
  const StateSetup plain{store.device(), store.dtype(), config_.state_types, shards, nullptr};
  for (size_t first = 0; first < params.size(); ++first) {
    const ParamSettings& own = settings[first];
    const auto is_alike = [&](const ParamSettings& other) {
      return other.part == own.part && other.graft == own.graft && other.modifiers == own.modifiers;
    };
    if (own.part == nullptr || &*std::ranges::find_if(settings, is_alike) != &own) continue;
    StateSetup setup = plain;
    setup.modifiers = own.modifiers;
    std::erase_if(setup.shards, [&](const Shard& shard) { return !is_alike(settings[shard.param]); });
    for (size_t i = 0; i < params.size(); ++i) {
      if (is_alike(settings[i]) && shares_sums(settings[i], params[i])) setup.peers = store.shard_group();
    }
    parts_.emplace_back(Part{own.rule, &params[first], own.part->make_states(setup)}).add_modifier_states(config_, own);
  }
}

Optimizer::~Optimizer() = default;

StepResult Optimizer::step(const StepOptions& options) {
  const Span span("optimizer");
  LATHE_REQUIRE(!wants_hessian_, "step {} needs a Hessian pass; call update_hessian() whenever wants_hessian()",
                steps_taken_);
  if (qk_clip_) qk_clip_->check(options.max_logits);
  ParamStore& store = weights_.store();
  store.finish_gradients();
  const bool sets_radii = steps_taken_ == 0 && !config_.hyperball_roles.empty();
  const UnitSums squares = squared_norms(*trained_, store, options.param_metrics || sets_radii);

  StepResult result = judge_gradient(squares, weights_.registry(), options.grad_clip);
  if (result.skipped) return result;
  if (sets_radii) check_radii(config_, weights_.registry(), squares);

  std::vector<RuleMetric> from_rules;
  Step step{.t = ++steps_taken_,
            .grad_scale = static_cast<float>(result.clip_factor),
            .seed = seed_,
            .metrics = options.param_metrics ? &from_rules : nullptr,
            .recorded_probes = probe_source_};
  config_.set_step(step.t);
  for (const Part& part : parts_) {
    const double factor =
        part.config == &config_.main ? options.lr_factor : options.fallback_lr_factor.value_or(options.lr_factor);
    step.scheduled = {static_cast<float>(factor), static_cast<float>(part.config->weight_decay)};
    part.update(step, squares, config_.weight_ema_decay);
  }
  if (qk_clip_) qk_clip_->apply(options.max_logits, *trained_, step);
  for (const Part& part : parts_) {
    if (part.averages_in_update) continue;
    for (const RuleState& state : part.averages) config_.weight_ema->update_weights(state, unmeasured(step));
  }
  store.values_updated();
  wants_hessian_ = std::ranges::any_of(parts_, [&](const Part& part) { return part.rule().wants_hessian(step.t); });
  grad_clip_ = options.grad_clip;

  if (options.param_metrics) {
    const UnitSums changes = squared_norms(*trained_, store, false);
    result.params = gather_param_metrics(weights_, squares, changes, from_rules);
  }
  return result;
}

Tensor Optimizer::label_draws(const Shape& shape, int64_t first_position) const {
  const RandomStream random = RandomStream(seed_, Purpose::labels).fork(steps_taken_);
  std::vector<float> draws(shape.numel());
  for (int64_t i = 0; i < shape.numel(); ++i) draws[i] = random.uniform(first_position + i);
  return Tensor::from_floats(weights_.store().device(), shape, draws);
}

bool Optimizer::update_hessian(int64_t tokens) {
  const Span span("hessian");
  LATHE_REQUIRE(wants_hessian_ && tokens > 0,
                "update_hessian() needs a count of tokens, and wants_hessian() to be true");
  wants_hessian_ = false;
  ParamStore& store = weights_.store();
  store.finish_gradients();
  const StepResult h = judge_gradient(squared_norms(*trained_, store, false), weights_.registry(), grad_clip_);
  const double sum_of_estimates = static_cast<double>(tokens) * std::pow(h.clip_factor * h.grad_norm, 2);
  if (h.skipped || sum_of_estimates >= kLargestSquaredNorm) return false;

  const Step step{
      .t = steps_taken_, .grad_scale = static_cast<float>(h.clip_factor), .seed = seed_, .recorded_probes = {}};
  for (const Part& part : parts_) {
    if (!part.rule().wants_hessian(step.t)) continue;
    for (const RuleState& state : part.states) part.rule().update_hessian(state, step, static_cast<float>(tokens));
  }
  return true;
}

void Optimizer::with_evaluation_weights(FunctionRef<void()> use) {
  if (steps_taken_ == 0) return use();
  config_.set_step(steps_taken_);
  const std::vector<ParamSettings> settings = param_settings(config_, weights_.registry());
  if (std::ranges::none_of(settings, [](const ParamSettings& own) { return own.evaluation.has_value(); })) return use();

  std::map<std::tuple<std::string, std::string, int64_t>, Tensor> slots;
  for (const StateTensor& one : state()) slots[{one.param, one.slot, one.first}] = one.tensor;
  ParamStore& store = weights_.store();
  std::vector<Shard> replaced;
  for (const Shard& shard : store.shards()) {
    const std::optional<Evaluation>& evaluation = settings[shard.param].evaluation;
    if (!evaluation) continue;
    const Tensor& slot = slots.at({weights_.registry().params()[shard.param].name, evaluation->slot, shard.first});
    copy_into(shard.grad, shard.value());
    form_evaluation_weights(*evaluation, shard.value(), slot.reshaped({-1}));
    replaced.push_back(shard);
  }
  const auto put_back = [&] {
    for (const Shard& shard : replaced) copy_into(shard.value(), shard.grad);
  };
  try {
    store.values_replaced();
    use();
  } catch (...) {
    put_back();  // what a checkpoint would save; the other ranks may not be there for more
    throw;
  }
  put_back();
  store.values_replaced();
}

std::vector<StateTensor> Optimizer::state() const {
  std::vector<StateTensor> tensors;
  const auto add = [&](const std::vector<RuleState>& states) {
    for (const RuleState& state : states) {
      for (const SlotStorage& slot : state.slots) slot.append_to(tensors);
    }
  };
  for (const Part& part : parts_) {
    add(part.states);
    add(part.grafts);
    add(part.averages);
    for (const Radii& radii : part.radii) radii.append_to(tensors);
  }
  return tensors;
}

}  // namespace lathe
