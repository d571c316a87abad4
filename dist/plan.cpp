#include "dist/plan.h"

#include <algorithm>
#include <cmath>
#include <queue>
#include <tuple>
#include <utility>

#include "optim/groups.h"
#include "optim/rule.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

// Besides its state, an owner keeps an fp32 weight and gradient for each element.
constexpr double kOwnedBytesPerElement = 8;

struct ParamCost {
  bool is_whole_matrix;
  int64_t cut;  // shards of a unit start at multiples of this
  double flops_per_element;
  double bytes_per_element;
};

ParamCost cost_of(const ParamInfo& param, const ParamSettings& own) {
  const Granularity granularity = own.part != nullptr ? own.part->granularity(param) : Granularity::element;
  return {granularity == Granularity::matrix, cut_multiple(granularity, param),
          own.part != nullptr ? own.part->flops(param) / static_cast<double>(param.unit_size()) : 0,
          kOwnedBytesPerElement + static_cast<double>(own.state_bytes) / static_cast<double>(param.numel())};
}

// Water-filling: splits `amount` so that the lowest levels rise to a common one. Returns how much each gets.
std::vector<double> water_fill(const std::vector<double>& levels, double amount) {
  std::vector<double> sorted = levels;
  std::sort(sorted.begin(), sorted.end());
  double level = 0;
  for (size_t raised = 1; raised <= sorted.size(); ++raised) {
    amount += sorted[raised - 1];
    level = amount / static_cast<double>(raised);
    if (raised < sorted.size() && level <= sorted[raised]) break;
  }
  std::vector<double> taken(levels.size());
  std::transform(levels.begin(), levels.end(), taken.begin(), [&](double own) { return std::max(0.0, level - own); });
  return taken;
}

class Planner {
 public:
  Planner(const Registry& registry, const OptimizerConfig& optimizer, ShardPlan& plan)
      : registry_(registry),
        state_types_(optimizer.state_types),
        routes_(param_settings(optimizer, registry)),
        plan_(plan),
        bytes_(plan.shard_size) {
    plan_.loads.resize(plan.shard_size);
    for (size_t i = 0; i < routes_.size(); ++i) {
      costs_.push_back(cost_of(registry.params()[i], routes_[i]));
      if (costs_[i].cut <= plan_.largest_piece_elements) continue;
      plan_.largest_piece_elements = costs_[i].cut;
      plan_.largest_piece_param = static_cast<int>(i);
    }
  }

  // The costliest matrix goes first, each to the owner with the fewest FLOPs so far. Bytes break ties.
  void place_whole_matrices() {
    const auto work = [&](int param) {
      return costs_[param].flops_per_element * static_cast<double>(costs_[param].cut);
    };
    std::vector<int> matrices;
    for (int param = 0; param < std::ssize(costs_); ++param) {
      if (costs_[param].is_whole_matrix) matrices.push_back(param);
    }
    std::stable_sort(matrices.begin(), matrices.end(), [&](int a, int b) { return work(a) > work(b); });

    using Load = std::tuple<double, double, int>;
    std::priority_queue<Load, std::vector<Load>, std::greater<>> owners;
    for (int owner = 0; owner < plan_.shard_size; ++owner) owners.emplace(0, 0, owner);
    for (const int param : matrices) {
      const ParamInfo& info = registry_.params()[param];
      for (int64_t first = 0; first < info.numel(); first += info.unit_size()) {
        const int owner = std::get<2>(owners.top());
        owners.pop();
        assign(param, first, info.unit_size(), owner);
        owners.emplace(plan_.loads[owner].flops, bytes_[owner], owner);
      }
    }
  }

  // Evens out the bytes. Every block is spread over all owners that have room, so that they share its traffic.
  void place_the_rest() {
    double left = 0;
    for (const BlockInfo& block : registry_.blocks()) left += bytes_of(cuttable(block));
    for (const BlockInfo& block : registry_.blocks()) {
      const std::vector<int> params = cuttable(block);
      if (params.empty()) continue;
      const double bytes = bytes_of(params);
      std::vector<double> shares = water_fill(bytes_, std::max(left, bytes));
      for (double& share : shares) share *= bytes / std::max(left, bytes);
      split_among_owners(params, shares);
      left -= bytes;
    }
  }

  // Sorts the assignments, and joins neighbouring whole units that have one owner.
  void finish() {
    std::vector<Assignment> sorted = std::exchange(plan_.assignments, {});
    std::ranges::sort(sorted, {}, [](const Assignment& a) { return std::pair(a.param, a.first); });
    for (const Assignment& next : sorted) {
      const int64_t unit_size = registry_.params()[next.param].unit_size();
      Assignment* last = plan_.assignments.empty() ? nullptr : &plan_.assignments.back();
      if (last != nullptr && last->param == next.param && last->owner == next.owner && last->count >= unit_size &&
          next.count == unit_size) {
        last->count += next.count;
      } else {
        plan_.assignments.push_back(next);
      }
    }
  }

 private:
  std::vector<int> cuttable(const BlockInfo& block) const {
    std::vector<int> params;
    for (const int buffer : block.buffers) {
      for (const int param : registry_.buffers()[buffer].params) {
        if (!costs_[param].is_whole_matrix) params.push_back(param);
      }
    }
    return params;
  }

  double bytes_of(const std::vector<int>& params) const {
    double bytes = 0;
    for (const int param : params)
      bytes += costs_[param].bytes_per_element * static_cast<double>(registry_.params()[param].numel());
    return bytes;
  }

  // Lays the parameters end to end, and gives each owner in turn its share of bytes, to the nearest allowed cut.
  void split_among_owners(const std::vector<int>& params, const std::vector<double>& shares) {
    int last = plan_.shard_size - 1;
    while (last > 0 && shares[last] == 0) --last;
    int owner = 0;
    double room = shares[0];
    for (const int param : params) {
      const ParamInfo& info = registry_.params()[param];
      const ParamCost& cost = costs_[param];
      for (int64_t first = 0; first < info.numel();) {
        const int64_t rest = info.unit_size() - first % info.unit_size();
        const int64_t step = std::min(cost.cut, rest);
        const int64_t wanted = step * std::llround(room / cost.bytes_per_element / static_cast<double>(step));
        const int64_t count = owner == last ? rest : std::clamp<int64_t>(wanted, 0, rest);
        if (count > 0) assign(param, first, count, owner);
        first += count;
        room -= cost.bytes_per_element * static_cast<double>(count);
        if (count < rest) room += shares[++owner];
      }
    }
  }

  // The range lies within one unit.
  void assign(int param, int64_t first, int64_t count, int owner) {
    plan_.assignments.push_back({param, first, count, owner, routes_[param].rule == nullptr});
    bytes_[owner] += costs_[param].bytes_per_element * static_cast<double>(count);
    OwnerLoad& load = plan_.loads[owner];
    load.elements += count;
    load.flops += costs_[param].flops_per_element * static_cast<double>(count);
    for (const SlotSpec& slot : routes_[param].slots) {
      load.state_bytes +=
          slot_bytes(slot_share(slot, count, registry_.params()[param].unit_size()), state_types_.of(slot));
    }
  }

  const Registry& registry_;
  StateTypes state_types_;
  std::vector<ParamSettings> routes_;
  ShardPlan& plan_;
  std::vector<ParamCost> costs_;
  std::vector<double> bytes_;  // by owner
};

}  // namespace

ShardPlan plan_shards(const Registry& registry, const OptimizerConfig& optimizer, const DistConfig& dist,
                      int world_size) {
  LATHE_REQUIRE(world_size >= 1, "a world has at least one rank, not {}", world_size);
  const int64_t shard_size = dist.zero_stage == 0 ? 1 : dist.shard_size.value_or(world_size);
  if (world_size % shard_size != 0) {
    reject("dist.shard_size = {} does not divide the {} rank{} of this run; use {}, or null for all", shard_size,
           world_size, world_size == 1 ? "" : "s", list_divisors(world_size));
  }
  ShardPlan plan;
  plan.stage = static_cast<int>(dist.zero_stage);
  plan.reproducible = dist.reproducible;
  plan.shard_size = static_cast<int>(shard_size);
  plan.replicas = world_size / plan.shard_size;

  Planner planner(registry, optimizer, plan);
  planner.place_whole_matrices();
  planner.place_the_rest();
  planner.finish();
  return plan;
}

}  // namespace lathe
