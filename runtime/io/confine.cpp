#include "runtime/io/confine.h"

#include <algorithm>
#include <climits>

#include "runtime/base/log.h"
#include "runtime/base/require.h"
#include "runtime/io/file.h"

namespace lathe {

namespace fs = std::filesystem;

// The system ends a name at a NUL, so "..\0" would be the folder above.
bool is_file_name(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." &&
         std::ranges::none_of(name, [](char c) { return c == '/' || c == '\0'; });
}

bool is_path_below(std::string_view path) {
  constexpr size_t kMaxBytes = 1024;  // which leaves most of PATH_MAX to the folder's own path
  if (path.size() > kMaxBytes) return false;
  const size_t slash = path.find('/');
  return is_file_name(path.substr(0, slash)) &&
         (slash == std::string_view::npos || is_path_below(path.substr(slash + 1)));
}

void remove_link(const fs::path& path) {
  std::error_code error;
  if (!fs::is_symlink(path, error)) return;
  fs::remove(path, error);
  if (error)
    reject("{} is a link, and cannot be removed: {}; use a copy of its folder", path.string(), error.message());
}

void replace_link_by_copy(const fs::path& path) {
  std::error_code unreachable;
  if (!fs::is_symlink(path, unreachable)) return;
  warn(fmt::format("{} is a link; it becomes a file of its own, and its target stays as it is", path.string()));
  if (!fs::is_regular_file(path, unreachable)) return remove_link(path);
  const fs::path copy = path.string() + ".tmp";
  fs::remove(copy);
  fs::copy_file(path, copy);
  fs::permissions(copy, fs::perms::owner_write, fs::perm_options::add);  // a cache's files are often read-only
  publish(copy, path);
}

}  // namespace lathe
