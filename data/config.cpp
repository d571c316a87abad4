#include "data/config.h"

#include <algorithm>
#include <cctype>

namespace lathe {
namespace {

std::string where(const Section& keys, const std::string& key) {
  const ConfigNode* node = keys.given(key);
  const std::string origin = node != nullptr ? node->origin : keys.resolved().origin;
  return origin.empty() ? keys.path_of(key) : origin + ": " + keys.path_of(key);
}

FileSet read_file_set(Section& keys, const std::string& key) {
  FileSet set{"", keys.path_of(key), where(keys, key), {}};
  keys.read(key, set.patterns);
  return set;
}

bool is_mapping(const Section& keys, const std::string& key) {
  return keys.has(key) && keys.given(key)->kind == ConfigNode::Kind::mapping;
}

// Names become part of keys in metrics.jsonl and in dotted overrides.
void require_plain_name(const Section& keys, const std::string& name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  if (!name.empty() && std::ranges::all_of(name, is_plain)) return;
  keys.reject(name, "is not a usable name; use letters, digits, _ and -");
}

std::vector<FileSet> read_named_sets(Section& keys) {
  std::vector<FileSet> sets;
  for (const std::string& name : keys.given_keys()) {
    require_plain_name(keys, name);
    sets.push_back(read_file_set(keys, name));
    sets.back().name = name;
  }
  return sets;
}

FileSet read_source(Section& sources, const std::string& name) {
  constexpr const char* kForm = "is a source of a mixture; write it as {files: PATH, weight: 1}";
  require_plain_name(sources, name);
  if (!is_mapping(sources, name)) sources.reject(name, kForm);
  FileSet set{name, sources.path_of(name), where(sources, name), {}};
  Section& keys = sources.child(name);
  keys.read("files", set.patterns);
  keys.read("weight", set.weight, between(0, 1e18));
  keys.finish();
  if (set.patterns.empty() || !keys.has("weight")) sources.reject(name, kForm);
  return set;
}

// Sorted, so that the order in which the sources are written does not change a run.
std::vector<FileSet> read_mixture(Section& keys) {
  std::vector<FileSet> sets;
  for (const std::string& name : keys.given_keys()) sets.push_back(read_source(keys, name));
  std::erase_if(sets, [](const FileSet& set) { return set.weight == 0; });
  if (sets.empty()) keys.reject("", "has no source with a weight above 0; give one");
  std::ranges::sort(sets, {}, &FileSet::name);
  return sets;
}

const TokenFormat* read_headerless(Section& keys) {
  std::optional<std::string> id_type;
  keys.read("headerless", id_type);
  const TokenFormat* format = id_type ? headerless_format(*id_type) : nullptr;
  if (id_type && format == nullptr) keys.reject("headerless", "= " + *id_type + " is not known; use uint16 or uint32");
  return format;
}

}  // namespace

DataConfig read_data_config(Section& keys) {
  DataConfig config;
  if (is_mapping(keys, "train")) {
    config.train = {"", keys.path_of("train"), where(keys, "train"), {}};
    config.mixture = read_mixture(keys.child("train"));
  } else {
    config.train = read_file_set(keys, "train");
  }
  if (is_mapping(keys, "val")) {
    config.val = read_named_sets(keys.child("val"));
  } else {
    config.val = {read_file_set(keys, "val")};
  }
  std::erase_if(config.val, [](const FileSet& set) { return set.patterns.empty(); });
  for (FileSet& set : config.val) set.is_validation = true;
  keys.read("synthetic_tokens", config.synthetic_tokens, between(2, 1e15));
  keys.read("tokenizer", config.tokenizer);
  config.tokenizer_where = where(keys, "tokenizer");
  config.headerless = read_headerless(keys);
  keys.read("shuffle", config.shuffle);
  keys.finish();

  if (config.synthetic_tokens && !(config.train.patterns.empty() && config.mixture.empty())) {
    keys.reject("synthetic_tokens", "replaces data.train; give only one of them");
  }
  if (config.synthetic_tokens) config.train.where = where(keys, "synthetic_tokens");
  return config;
}

}  // namespace lathe
