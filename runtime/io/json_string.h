#pragma once

#include <string>
#include <string_view>

namespace lathe {

// `text` in quotes, with what JSON forbids there escaped. Other bytes pass unchecked.
std::string json_string(std::string_view text);

}  // namespace lathe
