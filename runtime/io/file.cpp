#include "runtime/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/base/require.h"
#include "runtime/base/text.h"
#include "runtime/io/confine.h"
#include "runtime/io/read_error.h"

namespace lathe {
namespace {

[[noreturn]] void fail_to_read(const char* action, const std::filesystem::path& path, int code) {
  const std::string problem =
      fmt::format("{}: cannot {}: {}", path.string(), action, std::generic_category().message(code));
  if (means_absent(code)) reject("{}; check the path", problem);
  throw ReadError(problem);
}

[[noreturn]] void fail(const char* action, const std::filesystem::path& path) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(), fmt::format("{}: cannot {}", path.string(), action));
}

}  // namespace

Checksum::Checksum() : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Checksum::update(const void* data, int64_t bytes) { XXH3_64bits_update(state_.get(), data, bytes); }

std::string Checksum::hex() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

// O_NONBLOCK, so that a named pipe is refused below rather than waited for.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_to_read("open", path_, errno);
  struct stat status{};
  const int code = fstat(descriptor_, &status) == 0 ? 0 : errno;
  if (code != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    if (code != 0) fail_to_read("read", path_, code);
    reject("{}: is {}; name a file", path_.string(), S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(void* destination, int64_t offset, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_to_read("read", path_, errno);
    if (got == 0) {
      reject("{}: ends at byte {}, but {} are needed; the file is truncated, so copy or make it again", path_.string(),
             offset + done, offset + bytes);
    }
    done += got;
  }
}

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail("create", path_);
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::write(const void* data, int64_t bytes) {
  checksum_.update(data, bytes);
  for (int64_t done = 0; done < bytes;) {
    const ssize_t written = ::write(descriptor_, static_cast<const char*>(data) + done, bytes - done);
    if (written < 0 && errno != EINTR) fail("write", path_);
    done += std::max<ssize_t>(written, 0);
  }
  bytes_ += bytes;
}

FileDigest OutputFile::finish() {
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail("write", path_);  // EINVAL: a pipe or terminal
  return {bytes_, checksum_.hex()};
}

std::string read_file(const std::filesystem::path& path, int64_t max_bytes) {
  const InputFile file(path);
  if (file.size() > max_bytes) {
    reject("{}: is {}, and the limit for such a file is {}; check that it is the right one", path.string(),
           format_bytes(file.size()), format_bytes(max_bytes));
  }
  std::string content(file.size(), '\0');
  file.read(content.data(), 0, file.size());
  return content;
}

FileDigest digest_file(const std::filesystem::path& path) {
  const InputFile file(path);
  std::vector<char> buffer(std::min<int64_t>(file.size(), 1 << 20));
  Checksum checksum;
  for (int64_t offset = 0; offset < file.size(); offset += std::ssize(buffer)) {
    const int64_t bytes = std::min(std::ssize(buffer), file.size() - offset);
    file.read(buffer.data(), offset, bytes);
    checksum.update(buffer.data(), bytes);
  }
  return {file.size(), checksum.hex()};
}

void publish(const std::filesystem::path& from, const std::filesystem::path& to) {
  const auto sync_folder = [](const std::filesystem::path& folder) {
    const int descriptor = open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) fail("open", folder);
    const bool synced = fsync(descriptor) == 0 || errno == EINVAL;  // EINVAL: this file system has no folder sync
    close(descriptor);
    if (!synced) fail("sync", folder);
  };
  if (std::filesystem::is_directory(from)) sync_folder(from);
  if (rename(from.c_str(), to.c_str()) != 0) fail("rename into place", to);
  sync_folder(to.parent_path());
}

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  const std::filesystem::path temporary = path.string() + ".tmp";
  remove_link(temporary);
  OutputFile file(temporary);
  try {
    file.write(content.data(), std::ssize(content));
    file.finish();
    publish(temporary, path);
  } catch (const std::exception&) {
    unlink(temporary.c_str());
    throw;
  }
}

}  // namespace lathe
