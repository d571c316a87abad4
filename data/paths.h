#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lathe {

// The files that a list of paths and globs names: in the list's order, with each glob's matches sorted by their
// bytes. Globs are the shell's, with {a,b}, ~, and ** for any depth of folders. A path that exists is never read as a
// glob. Throws InputError for an entry that names no file.
std::vector<std::filesystem::path> expand_paths(const std::vector<std::string>& patterns);

// The same for one path or glob, but it also returns folders. A glob with ** returns only files.
std::vector<std::filesystem::path> expand_to_files_and_folders(const std::string& pattern);

// A glob that matches exactly `path`.
std::string escape_glob(const std::string& path);

}  // namespace lathe
