// The file that a command's --to names.
#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/base/function_ref.h"

namespace lathe {

// Call it before the work. Throws InputError unless `to` can be written as a file, and is not `input`. Messages call
// the input `input_name`, and suggest the file name `example`.
void check_destination(const std::filesystem::path& to, const std::filesystem::path& input, std::string_view input_name,
                       std::string_view example);

// `write` fills a temporary file, which then becomes `to`. After a failure, `to` is as it was.
void write_destination(const std::filesystem::path& to, FunctionRef<void(const std::filesystem::path&)> write);

}  // namespace lathe
