// The parts of read_hf_config: a config.json on its way to becoming a `model` section.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/hugging_face/traits.h"

namespace lathe {

inline constexpr Range kHfSize = between(1, 1 << 24);
inline constexpr Range kHfCount = between(0, 1 << 24);

template <class Value, class... Limits>
Value value_of(Section& keys, const std::string& key, Value value, Limits... limits) {
  keys.read(key, value, limits...);
  return value;
}

// `ours` says what lathe does instead.
[[noreturn]] void refuse(const Section& keys, const std::string& key, const std::string& ours);
// The first of `allowed` is the default.
std::string require_one_of(Section& keys, const std::string& key, const std::vector<std::string>& allowed);

struct HfTranslation {
  using Flags = std::vector<bool>;  // by layer

  // `path` is where `given` lies in the file.
  HfTranslation(ConfigNode given, const std::string& path, HfFamily its_family);

  // Sets one of lathe's keys, which may be dotted. Its origin names the `source` key, for read_model_config's errors.
  void set_node(const std::string& key, ConfigNode value, const std::string& source);
  template <class Value>
  void set(const std::string& key, const Value& value, const std::string& source) {
    set_node(key, ConfigNode::scalar(fmt::format("{}", value)), source);
  }
  // As the shortest pattern that repeats to give them.
  void set_pattern(const std::string& key, const Flags& flags, const std::string& source);

  template <class Value, class... Limits>
  Value copy(const std::string& key, const std::string& source, Value fallback, Limits... limits) {
    const Value value = value_of(keys, source, fallback, limits...);
    set(key, value, source);
    return value;
  }

  // In Python a null is not the default: it is false, or turns a size off.
  bool flag(const std::string& key, bool if_absent);
  int64_t size_or_zero(const std::string& key, int64_t if_absent);
  std::string either(const char* usual, const char* alias) const { return keys.has(alias) ? alias : usual; }
  // A list with `no` or `yes` for each layer, if it is given.
  std::optional<Flags> by_layer(const std::string& key, const std::string& no, const std::string& yes);
  // The layers whose numbers are in a list.
  Flags listed_layers(const std::string& key);
  // Layers period - 1, 2 period - 1 and so on.
  Flags every_layer_in(int64_t period) const;

  ConfigNode json;
  Section keys;
  HfFamily family;
  const HfTraits& traits;
  ConfigNode model;
  // The sizes that the later parts need.
  int64_t layers = 0;
  int64_t dim = 0;
  int64_t context = 0;
};

// Neither is for GPT-2.
void translate_attention(HfTranslation& t);
void translate_mlp(HfTranslation& t);

}  // namespace lathe
