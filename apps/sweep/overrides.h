// The overrides of an arm or a size, whose keys may be nested or dotted.
#pragma once

#include <string>

#include "runtime/config/node.h"

namespace lathe {

// {a: {b: value}} for "a.b".
ConfigNode nest(const std::string& key, ConfigNode value);

// The entry at a dotted key, unless it is missing or null.
const ConfigNode* given_at(const ConfigNode& tree, const std::string& key);

// An entry of sweep.arms or sweep.sizes as a layer of configuration, without its search and its budgets.
// `kind` is "an arm" or "a size".
ConfigNode read_overrides(const ConfigNode& entry, const char* kind);

}  // namespace lathe
