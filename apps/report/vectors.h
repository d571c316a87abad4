// Makes a vector from a function's value for each item. The function may be a pointer to a member.
#pragma once

#include <functional>
#include <optional>
#include <ranges>
#include <vector>

namespace lathe {

auto mapped(const auto& items, auto function) {
  const auto values = std::views::transform(items, function);
  return std::vector(values.begin(), values.end());
}

auto addresses(const auto& items) {
  return mapped(items, [](const auto& item) { return &item; });
}

// Skips the items for which the function returns std::nullopt.
std::vector<double> known_values(const auto& items, auto function) {
  std::vector<double> values;
  for (const auto& item : items) {
    if (const std::optional<double> value = std::invoke(function, item)) values.push_back(*value);
  }
  return values;
}

}  // namespace lathe
