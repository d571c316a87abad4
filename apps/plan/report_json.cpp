#include <cmath>
#include <nlohmann/json.hpp>

#include "apps/plan/report.h"
#include "apps/train/log/summary.h"
#include "apps/train/session.h"

namespace lathe {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const Card& card) {
  return {{"name", card.name},
          {"memory_bytes", card.memory_bytes()},
          {"reserve_bytes", card.reserve_bytes()},
          {"node_size", card.node_size},
          {"memory_bytes_per_s", 1e9 * card.memory_bandwidth},
          {"node_bytes_per_s", 1e9 * card.node_bandwidth},
          {"network_bytes_per_s", 1e9 * card.network_bandwidth},
          {"assumed", {{"flops", kFlopsEfficiency}, {"bandwidth", kBandwidthEfficiency}, {"overlap", kOverlap}}}};
}

Json json_of(const StepTime& time) {
  return {{"step", time.total()},
          {"compute", time.compute},
          {"bubble", time.bubble},
          {"traffic", time.traffic},
          {"update", time.update}};
}

Json json_of(const RankForecast& rank) {
  return {{"param_bytes", rank.param_bytes},      {"grad_bytes", rank.grad_bytes},
          {"state_bytes", rank.state_bytes},      {"activation_bytes", rank.temporary_bytes()},
          {"memory_bytes", rank.memory_bytes()},  {"optimizer_flops", std::llround(rank.optimizer_flops)},
          {"received_bytes", rank.received_bytes}};
}

Json json_of(const FoundLayout& layout) {
  return {{"overrides", layout.overrides},
          {"memory_bytes", layout.memory_bytes},
          {"estimated_seconds", json_of(layout.time)}};
}

template <class Item>
Json list_of(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(json_of(item));
  return list;
}

}  // namespace

std::string PlanReport::json() const {
  const Imbalance imbalance = imbalance_of(plan);
  const std::string& largest = registry.params()[plan.largest_piece_param].name;
  Json all{{"world_size", plan.world_size()},
           {"zero_stage", plan.zero_stage},
           {"shard_size", plan.shard_size},
           {"pipeline", plan.grid.pipeline},
           {"pipeline_chunks", plan.grid.chunks},
           {"pipeline_cuts", cuts_of(config)},
           {"expert_parallel", plan.grid.expert_parallel},
           {"device", name_of(platform.device)},
           {"precision", name_of(platform.precision)},
           {"parameters", registry.parameter_count()},
           {"active_parameters", registry.parameter_count() - inactive_parameters(config.model)},
           {"batch_size", config.train.batch_size},
           {"micro_batch_size", config.train.micro_batch_size},
           {"comm_bytes_per_step", traffic_bytes()},
           {"imbalance", {{"optimizer_flops", imbalance.flops}, {"state_bytes", imbalance.state_bytes}}},
           {"largest_piece", {{"param", largest}, {"elements", plan.largest_piece_elements}}},
           {"attention_workspace_bytes", attention_workspace_bytes(config, platform)},
           {"memory_bytes", ranks[fullest_rank(ranks)].memory_bytes()}};
  if (on_card) {
    all["card"] = json_of(on_card->card);
    all["fits"] = on_card->fits;
    all["estimated_seconds"] = json_of(on_card->time);
    if (!on_card->fits) all["layouts"] = list_of(on_card->instead);
  }
  all["ranks"] = list_of(ranks);
  return all.dump();
}

std::string SearchReport::json() const {
  return Json{{"world_size", world_size},
              {"batch_size", config.train.batch_size},
              {"card", json_of(card)},
              {"layouts", list_of(layouts)}}
      .dump();
}

}  // namespace lathe
