#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "runtime/io/file_lock.h"

namespace lathe {

// Where a command puts its output together, out of sight, before it publishes that. It is locked against other
// processes, and the next one clears up after a kill.
class StagingFolder {
 public:
  enum class Use : uint8_t {
    replace,   // "<destination>.partial". The output takes the place of what is there
    download,  // The same, but the output is added to what is there, and files wait for a later attempt
    add,       // The output is added. A destination that exists may be a mount point, so it gets kInside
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

  // Makes `output`, a folder in path(), the destination, at one stroke. If it is added to a folder that exists, each
  // file is, and the one named `last` after all others.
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
