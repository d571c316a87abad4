// The values that a search may give one key.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/config/node.h"

namespace lathe {

// Positions 0 to listed() - 1 hold the listed values. An axis of numbers continues past both ends, at the ratio of
// the last two values: [1, 2, 6] has 0.5 at position -1, and 18 at position 3.
class Axis {
 public:
  // Sorts numbers, and rewrites them with number_text.
  Axis(std::string key, std::vector<ConfigNode> values, int extensions);
  // Lists only `start`. Its two neighbours, `factor` away, do not count as extensions.
  static Axis around(std::string key, const ConfigNode& start, double factor, int extensions);

  const std::string& key() const { return key_; }
  int listed() const { return static_cast<int>(values_.size()); }
  bool is_ordered() const { return !numbers_.empty(); }
  // Absent unless the value is listed.
  std::optional<int> position_of(const ConfigNode& value) const;

  // Absent where the numbers run out, as below 0, or below 1 for whole numbers.
  std::optional<ConfigNode> at(int position) const;
  // Whether `position` is within the allowed number of extensions. With a factor, they count from the search's `start`.
  bool reaches(int position, int start = 0) const {
    if (factor_ > 0) position -= start;
    return position >= -extensions_ && position < listed() + extensions_;
  }

  // Extensions are rounded to whole numbers.
  void keep_whole() { is_whole_ = true; }
  // Extensions that would reach 1 scale the distance from 1 instead: 0.9, 0.95, 0.975.
  void keep_below_one() { is_below_one_ = true; }

 private:
  std::optional<double> next_after(double inner, double edge) const;

  std::string key_;
  std::vector<ConfigNode> values_;
  std::vector<double> numbers_;  // empty unless the values are several numbers, or there is a factor
  double factor_ = 0;
  int extensions_;
  bool is_whole_ = false;
  bool is_below_one_ = false;
};

// The finite number that a configuration would read here, if any.
std::optional<double> number_in(const ConfigNode& node);
// The same for the value of `key`. If that takes a path, 10B is a name and not a count.
std::optional<double> number_in(const ConfigNode& node, const std::string& key);

// One spelling for each number, so that 3e-3 and 0.003 are the same trial.
std::string number_text(double number);

}  // namespace lathe
