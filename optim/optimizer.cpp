#include "optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "optim/element/sums.h"
#include "optim/groups.h"
#include "optim/param_metrics.h"
#include "optim/rule.h"
#include "runtime/base/require.h"
#include "runtime/profile.h"

namespace lathe {
namespace {

// Past this the sum of squares is infinite in fp32, where rules take theirs.
constexpr double kLargestSquaredNorm = 3e38;

void check_cut(const Piece& piece, const Rule& rule) {
  const ParamInfo& param = *piece.param;
  const int64_t multiple = cut_multiple(rule.granularity(param), param);
  const int64_t end = piece.begin() + piece.shard.size();
  const bool whole_units = piece.begin() == 0 && end % param.unit_size() == 0;
  LATHE_REQUIRE(whole_units || (piece.begin() % multiple == 0 && end <= param.unit_size() &&
                                (end == param.unit_size() || end % multiple == 0)),
                "a shard cuts {} where its rule does not allow", param.name);
}

}  // namespace

Optimizer::Optimizer(OptimizerConfig config, Weights& weights, uint64_t seed)
    : config_(std::move(config)), weights_(weights), seed_(seed) {
  ParamStore& store = weights.store();
  const std::vector<ParamInfo>& params = weights.registry().params();
  const std::vector<Route> routes = route_parameters(config_, weights.registry());
  std::vector<Piece> pieces;
  for (const Shard& shard : store.shards()) {
    const Route& route = routes[shard.param];
    if (route.rule == nullptr) continue;
    pieces.push_back({&params[shard.param], shard, route.lr, route.weight_decay});
    check_cut(pieces.back(), *route.part);
  }
  trained_ = std::make_unique<SegmentTable>(store.device(), pieces);

  // Every rank makes the same updaters in the same order, even empty ones, since they may share sums.
  std::vector<const Rule*> made{nullptr};
  for (const Route& route : routes) {
    if (std::find(made.begin(), made.end(), route.part) != made.end()) continue;
    made.push_back(route.part);
    UpdaterSetup setup{store.device(), store.dtype(), config_.state_types, {}, nullptr};
    std::copy_if(pieces.begin(), pieces.end(), std::back_inserter(setup.pieces),
                 [&](const Piece& piece) { return routes[piece.shard.param].part == route.part; });
    for (size_t i = 0; i < params.size() && store.has_peers(); ++i) {
      if (routes[i].part == route.part && route.part->granularity(params[i]) == Granularity::unit) setup.peers = &store;
    }
    updaters_.push_back(route.part->make_updater(setup));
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
  const Step step{.t = ++steps_taken_,
                  .lr_factor = static_cast<float>(options.lr_factor),
                  .grad_scale = static_cast<float>(result.clip_factor),
                  .seed = seed_,
                  .metrics = options.param_metrics ? &from_rules : nullptr,
                  .recorded_probes = probe_source_};
  for (const auto& updater : updaters_) updater->step(step);
  store.values_updated();

  if (options.param_metrics) {
    const UnitSums changes = squared_norms(*trained_, store, false);
    result.params = gather_param_metrics(weights_, squares, changes, from_rules);
  }
  return result;
}

std::vector<StateTensor> Optimizer::state() const {
  std::vector<StateTensor> state;
  for (const auto& updater : updaters_) updater->append_state(state);
  return state;
}

}  // namespace lathe
