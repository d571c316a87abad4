#include "data/text/json_lines.h"

#include <algorithm>
#include <vector>

#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/io/json.h"

namespace lathe {
namespace {

nlohmann::json record_in(std::string_view line, const std::string& name, int64_t number, std::string_view advice) {
  constexpr const char* kForm = "JSON Lines has one object a line, as `jq -c '.[]'` makes of an array";
  nlohmann::json record;
  try {
    record = parse_json(line);
  } catch (const InputError& error) {
    reject("{}:{}: is {}; {}; {}", name, number, error.what(), kForm, advice);
  }
  // The parser takes a NUL for the end of its input.
  if (line.find('\0') != std::string_view::npos) reject("{}:{}: has a NUL byte; repair the line", name, number);
  if (!record.is_object()) {
    reject("{}:{}: is a JSON {}, not an object; {}; {}", name, number, record.type_name(), kForm, advice);
  }
  return record;
}

}  // namespace

void for_each_record(const Passage& passage, std::string_view advice,
                     FunctionRef<void(nlohmann::json& record, int64_t line)> visit) {
  std::string_view rest = passage.text;
  for (int64_t number = passage.first_line; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    nlohmann::json record = record_in(line, passage.input->name, number, advice);
    visit(record, number);
  }
}

std::string other_fields(const nlohmann::json& record) {
  constexpr size_t kNamed = 12;
  std::vector<std::string> fields;
  for (auto entry = record.begin(); entry != record.end() && fields.size() < kNamed; ++entry) {
    fields.push_back('"' + entry.key().substr(0, 40) + '"');
  }
  return fields.empty() ? "" : ", but " + join_words(fields, "and");
}

}  // namespace lathe
