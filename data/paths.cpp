#include "data/paths.h"

#include <glob.h>

#include <algorithm>
#include <set>
#include <string_view>

#include "runtime/base/log.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// Folders come back with a trailing slash.
std::vector<std::string> shell_matches(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> matches;
  if (glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE | GLOB_MARK | GLOB_NOSORT, nullptr, &found) == 0) {
    matches.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  return matches;
}

// The position of the first "**" that is a whole path component.
size_t find_any_depth(const std::string& pattern) { return ("/" + pattern + "/").find("/**/"); }

// With several ** there are exponentially many routes to one pattern, so `tried` skips repeats.
void collect_files(const std::string& pattern, std::set<std::string>& tried, std::set<std::string>& files) {
  if (!tried.insert(pattern).second) return;
  const size_t stars = find_any_depth(pattern);
  if (stars == std::string::npos) {
    for (const std::string& match : shell_matches(pattern)) {
      if (!match.ends_with('/')) files.insert(match);
    }
    return;
  }
  // a/**/b is a/b, and a/x/**/b for every folder x. Links are not followed downwards, since they may form a loop.
  const std::string above = pattern.substr(0, stars);
  const std::string below = stars + 3 < pattern.size() ? pattern.substr(stars + 3) : "*";
  collect_files(above + below, tried, files);
  for (const std::string& folder : shell_matches(above + "*/")) {
    if (!folder.ends_with('/')) continue;
    if (std::error_code unreachable; fs::is_symlink(fs::path(folder).parent_path(), unreachable)) {
      warn(fmt::format("** does not follow the link {}; to read what is there, name it too", folder));
      continue;
    }
    collect_files(escape_glob(folder).append("**/").append(below), tried, files);
  }
}

[[noreturn]] void reject_unmatched(const std::string& pattern) {
  reject("no file matches '{}'; check the path (a relative one starts from {})", pattern, fs::current_path().string());
}

}  // namespace

std::vector<fs::path> expand_paths(const std::vector<std::string>& patterns) {
  std::vector<fs::path> paths;
  for (const std::string& pattern : patterns) {
    std::error_code unreachable;
    if (fs::is_directory(pattern, unreachable)) {
      reject("{} is a folder; name the files in it, as in {} or {}", pattern,
             (fs::path(pattern) / "train_*.bin").string(), (fs::path(pattern) / "**/*.txt").string());
    }
    if (fs::exists(pattern, unreachable)) {
      paths.emplace_back(pattern);
      continue;
    }
    std::set<std::string> files;
    std::set<std::string> tried;
    collect_files(pattern, tried, files);
    if (files.empty()) reject_unmatched(pattern);
    paths.insert(paths.end(), files.begin(), files.end());
  }
  return paths;
}

std::vector<fs::path> expand_to_files_and_folders(const std::string& pattern) {
  std::error_code unreachable;
  if (fs::exists(pattern, unreachable)) return {pattern};
  if (find_any_depth(pattern) != std::string::npos) return expand_paths({pattern});
  const std::vector<std::string> matches = shell_matches(pattern);
  if (matches.empty()) reject_unmatched(pattern);
  const std::set<std::string> sorted(matches.begin(), matches.end());
  return {sorted.begin(), sorted.end()};
}

std::string escape_glob(const std::string& path) {
  std::string escaped;
  for (const char c : path) {
    if (std::string_view("*?[]{}~\\").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

}  // namespace lathe
