#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "data/text/documents.h"

namespace lathe {

// Visits the object on each line that is not blank, with the line's number. Any other line is an InputError that names
// the file and the line, and ends in `advice`.
void for_each_record(const Passage& passage, std::string_view advice,
                     FunctionRef<void(nlohmann::json& record, int64_t line)> visit);

// For the message about a missing field: `, but "a" and "b"`, or nothing if the record is empty.
std::string other_fields(const nlohmann::json& record);

}  // namespace lathe
