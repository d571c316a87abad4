// Reads a log a line at a time, in bounded memory, however it was saved and while it is being written.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

#include "runtime/base/function_ref.h"

namespace lathe {

inline constexpr size_t kMaxLogLineBytes = 16 << 20;

// Visits each line that is not empty, cut to kMaxLogLineBytes. A line ends in LF, CR or both, and
// `has_ended` is false for a last one that does not. A byte-order mark is dropped, and UTF-16 or UTF-32 with a mark
// becomes UTF-8. Only a regular file has lines. Throws InputError if the file cannot be read.
void for_each_line(const std::filesystem::path& path, FunctionRef<void(std::string_view line, bool has_ended)> visit);

}  // namespace lathe
