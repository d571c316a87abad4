// Typed, checked reading of one mapping of a configuration.
//
//   keys.read("beta1", beta1, kDecayRate);   // beta1 holds its default, and is replaced if the key is given
//   keys.finish();                           // any key that nobody read is an error
//
// Reading a key is what declares it. Each read also records the value that is used, so resolved() is the complete
// configuration, and reading an empty Section lists the defaults. `key: null` means "not given".
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/config/node.h"

namespace lathe {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Range {
  double low = -kInfinity;
  double high = kInfinity;
  bool includes_low = false;
  bool includes_high = false;
};

inline constexpr Range kPositive{0, kInfinity, false, false};
inline constexpr Range kNonNegative{0, kInfinity, true, false};
inline constexpr Range kFraction{0, 1, true, true};
inline constexpr Range kDecayRate{0, 1, true, false};
constexpr Range between(double low, double high) { return {low, high, true, true}; }

class Section {
 public:
  // An empty mapping, in which every key takes its default.
  Section() : Section(ConfigNode::mapping()) {}
  // `path` is this mapping's dotted name in messages; "" for the top level.
  explicit Section(ConfigNode node, std::string path = "");

  bool has(const std::string& key) const { return given(key) != nullptr; }
  // The entry as written, or nullptr. This does not mark the key as read.
  const ConfigNode* given(const std::string& key) const;
  // The keys written here, in order: for mappings whose keys the user chooses.
  std::vector<std::string> given_keys() const;

  // NaN is never in range. A whole number may be written as 1e6 or 1_000_000. A float key also refuses a value
  // that fp32 would turn into 0 or infinity.
  void read(const std::string& key, double& value, Range range);
  void read(const std::string& key, float& value, Range range);
  void read(const std::string& key, int64_t& value, Range range);
  void read(const std::string& key, bool& value);
  void read(const std::string& key, std::string& value);
  // A list, or one string that stands for a list of one.
  void read(const std::string& key, std::vector<std::string>& values);
  // Keys without a default, which resolve to null when not given.
  void read(const std::string& key, std::optional<double>& value, Range range);
  void read(const std::string& key, std::optional<int64_t>& value, Range range);
  void read(const std::string& key, std::optional<std::string>& value);

  // One of `names`; `index` holds the default's position.
  void read_choice(const std::string& key, size_t& index, const std::vector<std::string>& names);
  // Any number of `names`, as a list.
  void read_choices(const std::string& key, std::vector<size_t>& indices, const std::vector<std::string>& names);
  // An enum whose values count up from 0 in the order of `names`.
  template <class Enum>
  void read_enum(const std::string& key, Enum& value, const std::vector<std::string>& names) {
    auto index = static_cast<size_t>(value);
    read_choice(key, index, names);
    value = static_cast<Enum>(index);
  }

  // A nested mapping, empty if not given; and a list of mappings. They live as long as this Section.
  Section& child(const std::string& key);
  std::vector<Section*> children(const std::string& key);

  // Throws InputError for the first key here that was never read, naming the nearest valid one. Call it after the
  // reads and before checks across keys, so that a misspelt key is reported as such and not as a missing one.
  // `context` completes "unknown key ...", as in "for adamw".
  void finish(const std::string& context = "") const;

  // Throws InputError: "<file>:<line>: <path>.<key> <problem>". With an empty key, about this mapping.
  [[noreturn]] void reject(const std::string& key, const std::string& problem) const;
  // "model.heads" for "heads".
  std::string path_of(const std::string& key) const;

  // Sets what resolved() shows for a key that has been read, once its value is derived from others.
  void resolve(const std::string& key, ConfigNode value);
  ConfigNode resolved() const;

  // While this is set, a real-valued key may be a mapping, such as a schedule. It reads the key and gives its number.
  std::function<double(const std::string& key, Range range)> read_mapping_as_number;

 private:
  struct Entry {
    ConfigNode value;
    std::vector<std::shared_ptr<Section>> sections;  // replace `value`'s children when present
  };

  Entry& declare(const std::string& key, ConfigNode value);
  const ConfigNode* given_scalar(const std::string& key, const std::string& expected) const;
  std::optional<double> given_number(const std::string& key, Range range, bool whole) const;
  size_t index_of(const std::string& key, const std::string& name, const std::vector<std::string>& names) const;

  ConfigNode node_;
  std::string path_;
  std::vector<Entry> entries_;
};

}  // namespace lathe
