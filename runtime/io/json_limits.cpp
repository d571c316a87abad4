#include "runtime/io/json_limits.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace lathe {

JsonExtent measure_json(std::string_view text) {
  JsonExtent extent{.values = 1};
  std::array<int64_t, 64> keys{};  // so far, of the open object at each depth; deeper ones share the last place
  int64_t depth = 0;
  const auto keys_here = [&]() -> int64_t& { return keys[std::clamp<int64_t>(depth, 0, std::ssize(keys) - 1)]; };
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      extent.depth = std::max(extent.depth, ++depth);
      ++extent.values;
      keys_here() = 0;
    } else if (c == '}' || c == ']') {
      --depth;
    } else if (c == ',') {
      ++extent.values;
    } else if (c == ':') {
      extent.keys_of_object = std::max(extent.keys_of_object, ++keys_here());
    }
  }
  return extent;
}

std::string json_excess(std::string_view text, const JsonLimits& limits) {
  const JsonExtent extent = measure_json(text);
  if (extent.depth > limits.depth) {
    return fmt::format("nested too deeply: {} levels, and the limit is {}", extent.depth, limits.depth);
  }
  if (extent.values > limits.values) {
    return fmt::format("too large: {} values, and the limit is {}", extent.values, limits.values);
  }
  if (extent.keys_of_object <= limits.keys_of_object) return "";
  return fmt::format("too wide: an object of {} keys, and the limit is {}", extent.keys_of_object,
                     limits.keys_of_object);
}

}  // namespace lathe
