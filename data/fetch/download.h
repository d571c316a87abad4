#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

namespace lathe {

struct RetryPolicy {
  int64_t retries = 8;        // in a row without progress
  double first_wait_s = 0.5;  // doubled each time, to at most a minute, unless the server names a time
};

// The server has no such file.
class NotFound : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Bytes on disk, and in all. It may throw, to stop the download.
using DownloadProgress = std::function<void(int64_t done, std::optional<int64_t> total)>;

// Downloads into "<path>.part", resuming if that exists. Renames it to `path` once its size and SHA-256 match the
// server's. Returns the SHA-256, or "" if the server gave none. Warns of each retry. A failure leaves the partial file
// for the next call.
std::string download(const std::string& url, const std::filesystem::path& path, const RetryPolicy& policy,
                     const DownloadProgress& progress);

// Asks for the SHA-256 alone, and writes nothing.
std::string ask_sha256(const std::string& url, const std::filesystem::path& path, const RetryPolicy& policy,
                       const DownloadProgress& progress);

}  // namespace lathe
