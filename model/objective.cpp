#include "model/objective.h"

#include <algorithm>
#include <numeric>

#include "runtime/base/require.h"
#include "runtime/ops/general.h"
#include "runtime/tensor_math.h"

namespace lathe {
namespace {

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

MicroBatchReport Objective::report() const {
  MicroBatchReport report(cross_entropy);
  if (counts) report.values.insert({{"balance", balance}, {"z", z}, {"counts", counts}});
  return report;
}

StepSummary summarize_step(const Statistics& statistics, const ModelConfig& config) {
  const auto mean_of = [&](const char* name) {
    const std::vector<float>& values = statistics.at(name);
    double mean = 0;
    for (const float value : values) mean += value / static_cast<double>(values.size());
    return mean;
  };
  if (!config.moe) return {.cross_entropy = mean_of("loss"), .load = {}};

  const int64_t experts = config.moe->experts;
  std::vector load(config.moe_layers(), std::vector<int64_t>(experts));
  const std::vector<float>& counts = statistics.at("counts");  // [micro-batches, layers, E]
  for (int64_t i = 0; i < std::ssize(counts); ++i) {
    load[i / experts % config.moe_layers()][i % experts] += static_cast<int64_t>(counts[i]);
  }
  return {mean_of("loss"), mean_of("balance"), mean_of("z"), std::move(load)};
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
