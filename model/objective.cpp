#include "model/objective.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "runtime/base/require.h"
#include "runtime/ops/general.h"

namespace lathe {
namespace {

// The counts have no gradient: the loss lowers the probabilities of the experts that are busy.
Tensor balance_loss(const RouterSums& sums, float length, float sequences, const MoeConfig& config) {
  const auto experts = static_cast<float>(config.experts);
  if (config.aux_scope == AuxScope::sequence) return sum(sums.products) * (experts / (length * length * sequences));
  const Tensor counts = sum(sums.counts, 0);
  return sum(counts * sum(sums.probabilities, 0)) * (experts / (length * sequences * length * sequences));
}

}  // namespace

void RouterSums::add(const RouterSummary& layer) {
  const auto add_to = [](Tensor& total, const Tensor& term) { total = total ? total + term : term; };
  add_to(counts, layer.counts);
  add_to(probabilities, layer.probabilities);
  add_to(squared_logs, layer.squared_logs);
  add_to(products, layer.counts * layer.probabilities);
}

void add_router_losses(Objective& objective, const RouterSums& sums, int64_t layers, int64_t length,
                       const MoeConfig& config) {
  LATHE_REQUIRE(sums.counts, "auxiliary losses need a layer with experts");
  const auto sequences = static_cast<float>(layers * sums.counts.size(0));  // in all layers
  const auto tokens_each = static_cast<float>(length);
  objective.balance = balance_loss(sums, tokens_each, sequences, config);
  objective.z = sum(sums.squared_logs) * (1 / (tokens_each * sequences));
  if (config.aux_loss > 0) objective.total = objective.total + objective.balance * config.aux_loss;
  if (config.z_loss > 0) objective.total = objective.total + objective.z * config.z_loss;
}

void add_multi_token_loss(Objective& objective, const HeadLosses& losses, int64_t layers) {
  objective.total = objective.total + losses.total;
  const Tensor share = losses.cross_entropy * (1 / static_cast<float>(layers));
  objective.mtp = objective.mtp ? objective.mtp + share : share;
}

MicroBatchReport Objective::report() const {
  MicroBatchReport report(cross_entropy);
  report.values.insert({{"head_z", head_z},
                        {"mtp", mtp},
                        {"balance", balance},
                        {"z", z},
                        {"counts", counts},
                        {"max_logits", max_logits},
                        {"stream_squares", stream_squares}});
  std::erase_if(report.values, [](const auto& entry) { return !entry.second; });
  return report;
}

StepSummary summarize_step(const Statistics& statistics, const ModelConfig& config) {
  const int64_t micro_batches = std::ssize(statistics.at("loss"));
  const auto mean_of = [&](const char* name) -> std::optional<double> {
    if (!statistics.contains(name)) return std::nullopt;
    double mean = 0;
    for (const float value : statistics.at(name)) mean += value / static_cast<double>(micro_batches);
    return mean;
  };
  // Folds values [micro-batches, layers, width] over the micro-batches.
  const auto by_layer = [&]<class T>(const char* name, int64_t width, T start, auto fold) {
    if (!statistics.contains(name)) return std::vector<std::vector<T>>();
    const std::vector<float>& values = statistics.at(name);
    std::vector table(std::ssize(values) / micro_batches / width, std::vector<T>(width, start));
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      T& cell = table[i / width % std::ssize(table)][i % width];
      cell = fold(cell, static_cast<T>(values[i]));
    }
    return table;
  };
  return {.cross_entropy = mean_of("loss").value_or(0),
          .balance = mean_of("balance").value_or(0),
          .z = mean_of("z").value_or(0),
          .load = by_layer("counts", config.moe ? config.moe->experts : 1, int64_t{0}, std::plus()),
          .head_z = mean_of("head_z"),
          .mtp = mean_of("mtp"),
          .max_logits = by_layer("max_logits", config.heads, -INFINITY, std::ranges::max)};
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
