// Reads the numbers back from a line of metrics.jsonl. A long run has hundreds of megabytes of such lines, so this
// builds no tree.
#pragma once

#include <charconv>
#include <cmath>
#include <string_view>

namespace lathe {

// Calls visit(key, value) for each number, and with NaN for each null. Lists and booleans are passed over.
template <class Visit>
void for_each_number(std::string_view line, Visit visit) {
  for (size_t open = line.find('"'); open != std::string_view::npos;) {
    const size_t close = line.find('"', open + 1);
    if (close == std::string_view::npos) return;
    std::string_view rest = line.substr(close + 1);
    while (rest.starts_with(':') || rest.starts_with(' ')) rest.remove_prefix(1);
    double value = NAN;
    if (rest.starts_with("null") || std::from_chars(rest.data(), rest.data() + rest.size(), value).ec == std::errc()) {
      visit(line.substr(open + 1, close - open - 1), value);
    }
    open = line.find('"', close + 1);
  }
}

}  // namespace lathe
