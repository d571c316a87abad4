#include "model/objective.h"

#include <algorithm>
#include <numeric>

#include "runtime/base/require.h"
#include "runtime/ops/general.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

// In figures(): the cross-entropy, the balance and z come before the counts.
constexpr int64_t kLosses = 3;

template <class Term>
Tensor sum_over(const std::vector<RouterSummary>& layers, Term term) {
  Tensor total = term(layers[0]);
  for (const RouterSummary& layer : std::span(layers).subspan(1)) total = total + term(layer);
  return total;
}

// The counts have no gradient: the loss lowers the probabilities of the experts that are busy.
Tensor balance_loss(const std::vector<RouterSummary>& layers, float length, float sequences, const MoeConfig& config) {
  const auto experts = static_cast<float>(config.experts);
  if (config.aux_scope == AuxScope::sequence) {
    const Tensor products = sum_over(layers, [](const RouterSummary& s) { return s.counts * s.probabilities; });
    return sum(products) * (experts / (length * length * sequences));
  }
  const Tensor counts = sum(sum_over(layers, [](const RouterSummary& s) { return s.counts; }), 0);
  const Tensor probabilities = sum(sum_over(layers, [](const RouterSummary& s) { return s.probabilities; }), 0);
  return sum(counts * probabilities) * (experts / (length * sequences * length * sequences));
}

}  // namespace

Objective add_auxiliary_losses(const Tensor& cross_entropy, const std::vector<RouterSummary>& layers, int64_t length,
                               const MoeConfig& config) {
  LATHE_REQUIRE(!layers.empty(), "auxiliary losses need a layer with experts");
  const auto sequences = static_cast<float>(std::ssize(layers) * layers[0].counts.size(0));  // in all layers
  const auto tokens_each = static_cast<float>(length);
  const Tensor squared_logs = sum(sum_over(layers, [](const RouterSummary& s) { return s.squared_logs; }));
  Objective objective{.total = cross_entropy,
                      .cross_entropy = cross_entropy,
                      .balance = balance_loss(layers, tokens_each, sequences, config),
                      .z = squared_logs * (1 / (tokens_each * sequences)),
                      .counts = Tensor::empty(cross_entropy.device(), {std::ssize(layers), config.experts})};
  if (config.aux_loss > 0) objective.total = objective.total + objective.balance * config.aux_loss;
  if (config.z_loss > 0) objective.total = objective.total + objective.z * config.z_loss;
  for (int64_t i = 0; i < std::ssize(layers); ++i) {
    copy_into(objective.counts.sliced(0, i, i + 1), reduced(layers[i].counts, Reduction::sum, 0));
  }
  return objective;
}

Tensor Objective::figures() const {
  if (!counts) return cross_entropy;
  Tensor all = Tensor::empty(counts.device(), {kLosses + counts.numel()});
  copy_into(all.at(0), cross_entropy);
  copy_into(all.at(1), balance);
  copy_into(all.at(2), z);
  copy_into(all.sliced(0, kLosses, all.numel()), counts.reshaped({-1}));
  return all;
}

StepSummary summarize_step(std::span<const float> figures, const ModelConfig& config) {
  StepSummary step;
  if (config.moe) step.load.assign(config.moe_layers(), std::vector<int64_t>(config.moe->experts));
  const int64_t each = config.moe ? kLosses + config.moe_layers() * config.moe->experts : 1;
  LATHE_REQUIRE(std::ssize(figures) % each == 0, "{} figures are no multiple of {}", figures.size(), each);
  const int64_t micro_batches = std::ssize(figures) / each;
  for (auto next = figures.begin(); next != figures.end();) {
    step.cross_entropy += *next++ / static_cast<double>(micro_batches);
    if (!config.moe) continue;
    step.balance += *next++ / static_cast<double>(micro_batches);
    step.z += *next++ / static_cast<double>(micro_batches);
    for (std::vector<int64_t>& layer : step.load) {
      for (int64_t& tokens : layer) tokens += static_cast<int64_t>(*next++);
    }
  }
  return step;
}

double StepSummary::max_load() const {
  double worst = 0;
  for (const std::vector<int64_t>& layer : load) {
    const double mean = std::accumulate(layer.begin(), layer.end(), 0.0) / static_cast<double>(layer.size());
    worst = std::max(worst, static_cast<double>(std::ranges::max(layer)) / mean);
  }
  return worst;
}

}  // namespace lathe
