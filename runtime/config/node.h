// A configuration as a tree of text, in which every entry remembers where it was written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lathe {

struct ConfigNode {
  enum class Kind : uint8_t { null, scalar, list, mapping };

  Kind kind = Kind::null;
  std::string key{};                   // within the parent, if that is a mapping
  std::string text{};                  // of a scalar
  std::vector<ConfigNode> children{};  // of a list or mapping, in the order written
  std::string origin{};                // "configs/small.yaml:14" or "command line"; empty for a default
  bool is_carried = false;             // inherited, although a later file or override changed its section's name

  static ConfigNode scalar(std::string text);
  static ConfigNode mapping();

  // A mapping's entry, or nullptr.
  const ConfigNode* find(std::string_view name) const;
  ConfigNode* find(std::string_view name);
  // Adds or replaces a mapping's entry, and returns it.
  ConfigNode& set(const std::string& name, ConfigNode value);
  void erase(std::string_view name);
};

// Deep merge: mappings merge key by key; any other value in `overlay` replaces the one in `base`.
void merge_config(ConfigNode& base, const ConfigNode& overlay);

}  // namespace lathe
