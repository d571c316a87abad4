#include "optim/param_metrics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "runtime/process_group.h"

namespace lathe {
namespace {

std::vector<RuleMetric> from_all_ranks(const std::vector<RuleMetric>& mine, ProcessGroup* group) {
  if (group == nullptr) return mine;
  struct Number {
    int64_t param;
    double value;
  };
  std::vector<Number> my_numbers;
  std::vector<std::string> my_names;
  for (const auto& [param, name, value] : mine) {
    my_numbers.push_back({param, value});
    my_names.push_back(name);
  }
  const auto numbers = group->all_gather(my_numbers);
  const auto names = group->all_gather(my_names);
  std::vector<RuleMetric> all;
  for (int rank = 0; rank < group->size(); ++rank) {
    for (size_t i = 0; i < names[rank].size(); ++i) {
      all.push_back({static_cast<int>(numbers[rank][i].param), names[rank][i], numbers[rank][i].value});
    }
  }
  return all;
}

}  // namespace

std::vector<ParamMetrics> gather_param_metrics(const Weights& weights, const UnitSums& before, const UnitSums& after,
                                               const std::vector<RuleMetric>& own_metrics) {
  const Registry& registry = weights.registry();
  std::map<int, std::map<std::string, double>> values;
  for (const auto& [unit, sums] : before) {
    auto& squares = values[unit.param];
    squares["grad_norm"] += sums.first;
    squares["weight_norm"] += sums.second;
    squares["update_norm"] += after.at(unit).first;
    squares["update_rms"] += after.at(unit).first / static_cast<double>(registry.params()[unit.param].numel());
  }
  for (auto& [param, squares] : values) {
    for (auto& [name, value] : squares) value = std::sqrt(value);
  }
  std::vector<RuleMetric> from_rules = from_all_ranks(own_metrics, weights.store().shard_group());
  // A stack of experts has a value for each, in an order that depends on their owners. Its mean must not.
  std::ranges::sort(from_rules, {}, [](const RuleMetric& metric) { return std::bit_cast<uint64_t>(metric.value); });
  std::map<std::pair<int, std::string>, double> counts;
  for (const auto& [param, name, value] : from_rules) {
    double& mean = values[param][name];
    mean += (value - mean) / ++counts[{param, name}];
  }
  std::vector<ParamMetrics> metrics;
  metrics.reserve(values.size());
  for (auto& [param, named] : values) metrics.push_back({registry.params()[param].name, std::move(named)});
  return metrics;
}

}  // namespace lathe
