#include "apps/sweep/overrides.h"

#include "apps/train/config_file.h"
#include "runtime/base/require.h"

namespace lathe {

ConfigNode nest(const std::string& key, ConfigNode value) {
  const size_t dot = key.find('.');
  ConfigNode parent = ConfigNode::mapping();
  parent.origin = value.origin;
  parent.set(key.substr(0, dot), dot == std::string::npos ? std::move(value) : nest(key.substr(dot + 1), value));
  return parent;
}

const ConfigNode* given_at(const ConfigNode& tree, const std::string& key) {
  const size_t dot = key.find('.');
  const ConfigNode* entry = tree.find(key.substr(0, dot));
  if (entry == nullptr || entry->kind == ConfigNode::Kind::null) return nullptr;
  return dot == std::string::npos ? entry : given_at(*entry, key.substr(dot + 1));
}

ConfigNode read_overrides(const ConfigNode& entry, const char* kind) {
  ConfigNode layer = ConfigNode::mapping();
  for (const ConfigNode& change : entry.children) {
    if (is_under(change.key, {"out", "seed", "extends", "sweep"})) {
      reject("{}: {} cannot set {}, which all trials share; move it to the top level", change.origin, kind, change.key);
    }
    if (change.key == "search" || change.key == "tokens" || change.key == "tokens_per_parameter") continue;
    merge_config(layer, nest(change.key, change));
  }
  return layer;
}

}  // namespace lathe
