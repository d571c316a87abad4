#include "model/hugging_face/translation.h"

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/base/text.h"
#include "runtime/config/yaml.h"

namespace lathe {

using Names = std::vector<std::string>;

void refuse(const Section& keys, const std::string& key, const std::string& ours) {
  const ConfigNode* given = keys.given(key);
  keys.reject(key, fmt::format("= {} changes the logits in a way that lathe cannot express: {}",
                               given != nullptr ? to_yaml(*given, true).substr(0, 80) : "its default", ours));
}

std::string require_one_of(Section& keys, const std::string& key, const Names& allowed) {
  std::string value = value_of(keys, key, allowed[0]);
  if (std::ranges::count(allowed, value) == 0) refuse(keys, key, "it has only " + join_words(allowed, "and"));
  return value;
}

HfTranslation::HfTranslation(ConfigNode given, const std::string& path, HfFamily its_family)
    : json(std::move(given)), keys(json, path), family(its_family), traits(traits_of(its_family)) {}

void HfTranslation::set_node(const std::string& key, ConfigNode value, const std::string& source) {
  const size_t dot = key.find('.');
  ConfigNode* parent = &model;
  if (dot != std::string::npos) {
    parent = model.find(key.substr(0, dot));
    if (parent == nullptr) parent = &model.set(key.substr(0, dot), {.origin = json.origin});
  }
  parent->set(key.substr(dot + 1), std::move(value)).origin = fmt::format("{} ({})", json.origin, source);
}

void HfTranslation::set_pattern(const std::string& key, const Flags& flags, const std::string& source) {
  ConfigNode list{.kind = ConfigNode::Kind::list};
  for (const bool is_set : flags) {
    list.children.push_back(ConfigNode::scalar(is_set ? "1" : "0"));
    if (std::equal(flags.begin() + std::ssize(list.children), flags.end(), flags.begin())) break;
  }
  set_node(key, std::move(list), source);
}

bool HfTranslation::flag(const std::string& key, bool if_absent) {
  return value_of(keys, key, if_absent && json.find(key) == nullptr);
}

int64_t HfTranslation::size_or_zero(const std::string& key, int64_t if_absent) {
  return value_of(keys, key, json.find(key) == nullptr ? if_absent : 0, kHfCount);
}

std::optional<HfTranslation::Flags> HfTranslation::by_layer(const std::string& key, const std::string& no,
                                                            const std::string& yes) {
  const Names items = value_of(keys, key, Names{});
  if (items.empty()) return std::nullopt;
  if (std::ssize(items) < layers) {
    keys.reject(key, fmt::format("has {} entries for {} layers; give one for each", items.size(), layers));
  }
  Flags flags(layers);
  for (int64_t i = 0; i < layers; ++i) {
    if (items[i] != no && items[i] != yes) refuse(keys, key, fmt::format("here it has only {} and {}", no, yes));
    flags[i] = items[i] == yes;
  }
  return flags;
}

HfTranslation::Flags HfTranslation::listed_layers(const std::string& key) {
  const Names items = value_of(keys, key, Names{});
  const std::set<std::string> listed(items.begin(), items.end());
  Flags flags(layers);
  for (int64_t i = 0; i < layers; ++i) flags[i] = listed.contains(std::to_string(i));
  return flags;
}

HfTranslation::Flags HfTranslation::every_layer_in(int64_t period) const {
  Flags flags(layers);
  for (int64_t i = period - 1; i < layers; i += period) flags[i] = true;
  return flags;
}

}  // namespace lathe
