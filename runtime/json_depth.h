#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace lathe {

// How deeply a JSON text nests, to refuse it before parsing. nlohmann's callback could tell, but with one its parser
// takes quadratic time in the size of an object.
inline int64_t json_depth(std::string_view text) {
  int64_t depth = 0;
  int64_t deepest = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      deepest = std::max(deepest, ++depth);
    } else if (c == '}' || c == ']') {
      --depth;
    }
  }
  return deepest;
}

}  // namespace lathe
