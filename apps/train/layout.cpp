#include "apps/train/layout.h"

#include "apps/train/session.h"
#include "runtime/base/require.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

bool fits_with(RunConfig config, int world_size, const std::string& key, const std::string& value) {
  ConfigNode& dist = *config.resolved.find("dist");
  dist.set(key, ConfigNode::scalar(value));
  try {
    Section keys(dist);
    config.dist = read_dist_config(keys);
    make_grid(config.dist, world_size);
    cuts_of(config);
  } catch (const InputError&) {
    return false;
  }
  return (config.model.moe ? config.model.moe->experts : 1) % config.dist.expert_parallel == 0;
}

}  // namespace

Grid grid_for(const RunConfig& config, int world_size) {
  try {
    const Grid grid = make_grid(config.dist, world_size);
    cuts_of(config);
    return grid;
  } catch (const InputError& error) {
    const std::string message = error.what();
    const std::string key = message.starts_with("dist.pipeline =") ? "pipeline" : "expert_parallel";
    if (!message.starts_with("dist." + key + " =")) throw;
    std::vector<std::string> values;
    for (int value = 1; value <= world_size; ++value) {
      const std::string text = std::to_string(value);
      if (world_size % value == 0 && fits_with(config, world_size, key, text)) values.push_back(text);
    }
    const std::string problem = message.substr(0, message.find("; "));
    const size_t other = message.find(", or ");
    const std::string rest = other == std::string::npos ? "" : message.substr(other);
    if (values.empty()) reject("{}, and no value fits the other `dist` keys; set dist=null{}", problem, rest);
    reject("{}; use {}{}", problem, join_words(values, "or"), rest);
  }
}

}  // namespace lathe
