// A folder may come from anyone. These keep the names in its files, and its symbolic links, from leading out of it.
#pragma once

#include <filesystem>
#include <string_view>

namespace lathe {

// Whether `folder / name` is an entry of `folder` itself: one part of a path, and neither "." nor "..".
bool is_file_name(std::string_view name);

// Whether it is such names, joined by slashes.
bool is_path_below(std::string_view path);

// Call one of these before opening a file of ours to write, so that the bytes cannot go through a link. They do
// nothing unless `path` is one.
void remove_link(const std::filesystem::path& path);
// For a file whose content is needed. Warns.
void replace_link_by_copy(const std::filesystem::path& path);

}  // namespace lathe
