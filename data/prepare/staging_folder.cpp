#include "data/prepare/staging_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <utility>
#include <vector>

#include "runtime/base/require.h"
#include "runtime/io/confine.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// The lock file also shows that lathe made the folder, so that it is safe to empty.
constexpr const char* kLock = "staging.lock";
constexpr const char* kReplaced = "replaced";

bool is_lock(const fs::directory_entry& entry) { return entry.path().filename().string().starts_with(kLock); }

bool holds_only_the_lock(const fs::path& folder) {
  std::error_code ignored;
  return std::ranges::all_of(fs::directory_iterator(folder, ignored), is_lock);
}

fs::path resolve(const fs::path& destination, const std::string& option) {
  if (destination.empty()) reject("{} is empty; name a folder", option);
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(fs::absolute(destination), error);
  if (error) reject("{}: cannot reach {}: {}; choose another", option, destination.string(), error.message());
  if (!resolved.has_filename()) resolved = resolved.parent_path();
  if (fs::exists(fs::symlink_status(resolved, error)) && !fs::is_directory(resolved, error)) {
    reject("{}: cannot create {}, which exists and is not a folder; choose another", option, destination.string());
  }
  return resolved;
}

bool is_mount_point(const fs::path& path) {
  struct stat folder{};
  struct stat parent{};
  return path == path.root_path() || (stat(path.c_str(), &folder) == 0 &&
                                      stat(path.parent_path().c_str(), &parent) == 0 && folder.st_dev != parent.st_dev);
}

// A folder in the destination may be a link to another disk.
void move_file(const fs::path& from, const fs::path& to) {
  try {
    publish(from, to);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::cross_device_link) throw;
    write_file_atomically(to, read_file(from, INT64_MAX));
  }
}

void add_files(const fs::path& from, const fs::path& to, const std::string& last) {
  fs::create_directories(to);
  std::vector<fs::path> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) names.push_back(entry.path().filename());
  std::ranges::sort(names, {}, [&](const fs::path& name) { return std::pair(name == last, name); });
  for (const fs::path& name : names) {
    if (fs::is_directory(from / name)) {
      add_files(from / name, to / name, "");
    } else {
      move_file(from / name, to / name);
    }
  }
}

}  // namespace

StagingFolder::StagingFolder(const fs::path& destination, std::string option, Use use)
    : option_(std::move(option)),
      use_(use),
      destination_(resolve(destination, option_)),
      path_(destination_.string() + ".partial") {
  if (use == Use::add && fs::exists(destination_)) {
    path_ = destination_ / kInside;
    remove_link(path_);
  } else if (is_mount_point(destination_)) {
    reject("{}: {} is a mount point, so nothing can be moved into it atomically; name a folder inside it", option_,
           destination.string());
  }
  lock(destination);
  was_abandoned_ = !holds_only_the_lock(path_);
  // A lock file of one byte marks an unfinished download, which must be kept.
  if (use == Use::download) {
    fs::resize_file(path_ / kLock, 1);
  } else if (fs::file_size(path_ / kLock) == 1) {
    reject("{}: {} holds an unfinished download; finish or delete that, or choose another", option_, path_.string());
  }
  // A kill between the two steps of replace() leaves the old folder here.
  if (fs::exists(path_ / kReplaced) && !fs::exists(destination_)) lathe::publish(path_ / kReplaced, destination_);
  clear();
}

// The previous holder deletes the folder and the lock file when it finishes, so this loop creates them again.
void StagingFolder::lock(const fs::path& shown) {
  const FileLock::Options options{
      .setting = option_,
      .if_held = fmt::format("another lathe process is writing {}; wait for it, or choose another", shown.string())};
  do {
    lock_.reset();
    std::error_code error;
    fs::create_directories(path_, error);
    if (error) reject("{}: cannot create {}: {}; choose another", option_, path_.string(), error.message());
    if (!holds_only_the_lock(path_) && !fs::exists(path_ / kLock)) {
      reject("{}: {} is needed for work in progress, but holds other files; move it away", option_, path_.string());
    }
    lock_.emplace(path_ / kLock, options);
  } while (!fs::exists(path_ / kLock));
}

StagingFolder::~StagingFolder() {
  clear();
  std::error_code ignored;
  const bool is_unused = holds_only_the_lock(path_);
  if (is_unused) fs::remove(path_ / kLock, ignored);
  lock_.reset();  // NFS keeps a deleted file in its folder while it is open
  if (is_unused) fs::remove(path_, ignored);
}

void StagingFolder::publish(const fs::path& output, const std::string& last) const {
  if (!fs::exists(destination_)) return lathe::publish(output, destination_);
  if (use_ == Use::replace) return replace(output);
  add_files(output, destination_, last);
  fs::remove_all(output);
}

// The old folder ends up in this one, to be deleted with it.
void StagingFolder::replace(const fs::path& output) const {
  lathe::publish(output, output);  // syncs it
  if (renameat2(AT_FDCWD, output.c_str(), AT_FDCWD, destination_.c_str(), RENAME_EXCHANGE) == 0) {
    return lathe::publish(destination_, destination_);
  }
  // Some file systems, such as NFS, cannot exchange.
  fs::rename(destination_, path_ / kReplaced);
  try {
    lathe::publish(output, destination_);
  } catch (const std::exception&) {
    fs::rename(path_ / kReplaced, destination_);
    throw;
  }
}

void StagingFolder::clear() const {
  if (use_ == Use::download) return;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, ignored)) {
    const bool is_only_copy = entry.path().filename() == kReplaced && !fs::exists(destination_, ignored);
    if (!is_lock(entry) && !is_only_copy) fs::remove_all(entry.path(), ignored);
  }
}

}  // namespace lathe
