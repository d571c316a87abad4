#include "runtime/io/json.h"

#include "runtime/base/require.h"

namespace lathe {
namespace {

// The parser uses no recursion, but copying or printing a value does, so a very deep one would overflow the stack.
void limit_depth(const nlohmann::json& value, int depth) {
  constexpr int kMaxDepth = 1000;
  if (!value.is_structured()) return;
  if (depth == kMaxDepth) reject("nested too deeply: more than {} levels", kMaxDepth);
  for (const nlohmann::json& item : value) limit_depth(item, depth + 1);
}

}  // namespace

nlohmann::json parse_json(std::string_view text) {
  try {
    nlohmann::json value = nlohmann::json::parse(text);
    limit_depth(value, 0);
    return value;
  } catch (const nlohmann::json::exception& error) {
    std::string_view cause = error.what();  // "[code] cause; last read: input", where the input may be huge
    cause = cause.substr(0, cause.find("; last read"));
    cause.remove_prefix(cause.find(' ') + 1);
    if (cause.starts_with("parse error at line 1,")) cause.remove_prefix(cause.find("column"));
    reject("not valid JSON ({:.200})", cause);
  }
}

}  // namespace lathe
