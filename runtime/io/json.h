#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace lathe {

// Throws InputError with the cause alone, such as "not valid JSON (...)". The caller adds the file and the fix.
nlohmann::json parse_json(std::string_view text);

}  // namespace lathe
