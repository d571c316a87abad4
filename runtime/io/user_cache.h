#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>

namespace lathe {

// A path in lathe's part of the user's cache folder. Absent if the user has no home folder.
inline std::optional<std::filesystem::path> user_cache(const std::filesystem::path& name) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache == '/') return cache / ("lathe" / name);
  if (home != nullptr && *home == '/') return home / (".cache/lathe" / name);
  return std::nullopt;
}

}  // namespace lathe
