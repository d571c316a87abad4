#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace lathe {

// One line of a run's JSON Lines logs. It keeps the order of its keys, and writes NaN and infinity as null.
using LogLine = nlohmann::ordered_json;

// A damaged line gives an empty object.
inline LogLine parse_log_line(std::string_view text) {
  LogLine line = LogLine::parse(text, nullptr, /*allow_exceptions=*/false);
  return line.is_object() ? std::move(line) : LogLine::object();
}

// NaN for null, and absent for anything else that is not a number.
inline std::optional<double> number_at(const LogLine& line, const std::string& key) {
  const auto value = line.find(key);
  if (value == line.end() || !(value->is_number() || value->is_null())) return std::nullopt;
  return value->is_null() ? NAN : value->get<double>();
}

}  // namespace lathe
