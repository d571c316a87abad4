// A folder may come from anyone. These functions stop its file names and symbolic links from leading outside it.
#pragma once

#include <filesystem>
#include <string_view>

namespace lathe {

// Whether `folder / name` is an entry of `folder` itself: one part of a path, and neither "." nor "..".
bool is_file_name(std::string_view name);

// Whether `path` consists of such names, joined by slashes.
bool is_path_below(std::string_view path);

// Call one of these before writing to a file, so that the write cannot follow a symbolic link. They do
// nothing unless `path` is a link.
void remove_link(const std::filesystem::path& path);
// Keeps the file's content, and warns.
void replace_link_by_copy(const std::filesystem::path& path);

}  // namespace lathe
