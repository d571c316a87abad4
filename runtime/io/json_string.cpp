#include "runtime/io/json_string.h"

#include <fmt/core.h>

#include <cstdint>

namespace lathe {

std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (static_cast<uint8_t>(c) < 0x20) {
      result += fmt::format("\\u{:04x}", int{c});
      continue;
    }
    if (c == '"' || c == '\\') result += '\\';
    result += c;
  }
  return result + '"';
}

}  // namespace lathe
