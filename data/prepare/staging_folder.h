#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "runtime/io/file_lock.h"

namespace lathe {

// A temporary folder in which a command assembles its output before moving it into place. It is locked against other
// processes. If a process is killed, the next one cleans up.
class StagingFolder {
 public:
  enum class Use : uint8_t {
    replace,   // "<destination>.partial". The output replaces the destination
    download,  // Likewise, but the output is added, and partial files are kept for a later attempt
    add,       // The output is added. If the destination exists, this is kInside, as it may be a mount point
  };
  static constexpr const char* kInside = ".lathe.partial";

  // `option` names the destination in messages.
  StagingFolder(const std::filesystem::path& destination, std::string option, Use use);
  // Removes the folder if nothing is left in it.
  ~StagingFolder();
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  // Absolute, and with links followed.
  const std::filesystem::path& destination() const { return destination_; }
  // Whether it held the files of a process that was killed.
  bool was_abandoned() const { return was_abandoned_; }

  // Atomically renames `output`, a folder in path(), to the destination. When adding to an existing folder, it moves
  // the files one by one, and the one named `last` at the end.
  void publish(const std::filesystem::path& output, const std::string& last) const;

 private:
  void lock(const std::filesystem::path& shown);
  void replace(const std::filesystem::path& output) const;
  void clear() const;

  std::string option_;
  Use use_;
  std::filesystem::path destination_;
  std::filesystem::path path_;
  std::optional<FileLock> lock_;
  bool was_abandoned_ = false;
};

}  // namespace lathe
