// Files with errors that name the path and the cause. Failing to read is an InputError; failing to write is not.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace lathe {

// A running XXH3 64-bit checksum.
class Checksum {
 public:
  Checksum();
  void update(const void* data, int64_t bytes);
  // 16 hexadecimal digits.
  std::string hex() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

struct FileDigest {
  int64_t bytes = 0;
  std::string checksum;

  bool operator==(const FileDigest&) const = default;
};

class InputFile {
 public:
  // Accepts regular files only.
  explicit InputFile(std::filesystem::path path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }
  int descriptor() const { return descriptor_; }
  // Reads exactly `bytes`, or throws.
  void read(void* destination, int64_t offset, int64_t bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  int64_t size_ = 0;
};

// Creates or truncates a file. Its content is safe only once finish() has returned.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(const void* data, int64_t bytes);
  // Syncs the file to disk.
  FileDigest finish();

 private:
  std::filesystem::path path_;
  int descriptor_;
  int64_t bytes_ = 0;
  Checksum checksum_;
};

// Refuses a file larger than `max_bytes`.
std::string read_file(const std::filesystem::path& path, int64_t max_bytes);
FileDigest digest_file(const std::filesystem::path& path);

// Renames, then syncs the folder, so that after a crash the new name is either absent or complete.
void publish(const std::filesystem::path& from, const std::filesystem::path& to);
// Writes "<path>.tmp" and publishes it.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

}  // namespace lathe
