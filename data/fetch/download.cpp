#include "data/fetch/download.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <thread>

#include "data/fetch/http.h"
#include "data/fetch/sha256.h"
#include "runtime/base/log.h"
#include "runtime/io/confine.h"
#include "runtime/io/file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr int kOk = 200;
constexpr int kPartialContent = 206;
constexpr int kNotFound = 404;
constexpr int kRangeNotSatisfiable = 416;

bool is_temporary(int status) { return status == 408 || status == 429 || status >= 500; }

// The number that follows `marker`, as in "bytes 100-199/200".
std::optional<int64_t> number_after(std::string_view text, std::string_view marker) {
  const size_t at = text.find(marker);
  if (at == std::string_view::npos) return std::nullopt;
  int64_t number = 0;
  const auto result = std::from_chars(text.data() + at + marker.size(), text.data() + text.size(), number);
  return result.ec == std::errc() && number >= 0 ? std::optional(number) : std::nullopt;
}

// The hub's tag for a large file is its SHA-256, in quotes. Returns "" for any other tag.
std::string sha256_in(std::string tag) {
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  return tag.size() == 64 && tag.find_first_not_of("0123456789abcdef") == std::string::npos ? tag : "";
}

std::string without_password(std::string url) {
  const size_t host = url.find("://") + 3;
  const size_t at = url.substr(0, url.find('/', host)).rfind('@');
  return at != std::string::npos && at >= host ? url.erase(host, at + 1 - host) : url;
}

std::string advice_when_unreachable(const std::string& url) {
  const bool is_secure = url.starts_with("https:");
  for (const char* name :
       {is_secure ? "https_proxy" : "http_proxy", is_secure ? "HTTPS_PROXY" : "", "all_proxy", "ALL_PROXY"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return fmt::format("check the network, and the proxy in {}", name);
  }
  return "is this machine offline? Name a proxy in https_proxy or a mirror in HF_ENDPOINT, or fetch the data on "
         "another machine and copy its folder";
}

// What has arrived of a file, with the ETag by which the server tells its versions apart.
class Part {
 public:
  explicit Part(const fs::path& path) : path_(path.string() + ".part"), tag_path_(path.string() + ".etag") {
    remove_link(path_);
    if (fs::exists(path_)) size_ = static_cast<int64_t>(fs::file_size(path_));
    if (fs::exists(tag_path_)) tag_ = read_file(tag_path_, 1 << 20);
  }

  int64_t size() const { return size_; }
  const std::string& tag() const { return tag_; }

  void restart(const std::string& tag = "") {
    file_.reset();
    fs::remove(path_);
    size_ = 0;
    tag_ = tag;
    write_file_atomically(tag_path_, tag_);
  }

  void append(std::string_view bytes) {
    if (!file_) file_.reset(std::fopen(path_.c_str(), "abe"));
    if (!file_ || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail();
    size_ += std::ssize(bytes);
  }

  const fs::path& synced() {
    append("");
    if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0) fail();
    return path_;
  }

  void complete(const fs::path& path) {
    publish(synced(), path);
    fs::remove(tag_path_);
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  [[noreturn]] void fail() const {
    const int code = errno;
    throw std::system_error(code, std::generic_category(), path_.string() + ": cannot write");
  }

  fs::path path_;
  fs::path tag_path_;
  int64_t size_ = 0;
  std::string tag_;
  std::unique_ptr<std::FILE, Close> file_;
};

struct Failure {
  std::string cause;
  bool is_unreachable = false;
  std::optional<int64_t> wait_s{};
};

class Download {
 public:
  Download(const std::string& url, const fs::path& path, const DownloadProgress& progress)
      : url_(url), shown_url_(without_password(url)), path_(path), progress_(progress), part_(path) {}

  std::string run(const RetryPolicy& policy) {
    retry(policy, [&] { return attempt(); });
    part_.complete(path_);
    return sha256_;
  }

  // Sends a GET and drops the body. Unlike HEAD, this works on every server that allows the download.
  std::string ask_sha256(const RetryPolicy& policy) {
    retry(policy, [&]() -> std::optional<Failure> {
      const HttpResponse response =
          get(0, [](const HttpResponse& /*response*/, std::string_view /*bytes*/) { return false; });
      if (response.failure != HttpFailure::none) return connection_failure(response);
      return response.status == kOk ? std::nullopt : std::optional(refusal(response));
    });
    return sha256_;
  }

 private:
  void retry(const RetryPolicy& policy, const std::function<std::optional<Failure>()>& step) {
    constexpr int64_t kRetriesWhenOffline = 1;
    constexpr double kLongestBackOff = 60;
    constexpr int64_t kLongestRequestedWait = 600;
    int64_t failures = 0;
    int64_t furthest = part_.size();
    while (const std::optional<Failure> failure = step()) {
      if (part_.size() > furthest) failures = 0;
      furthest = std::max(furthest, part_.size());
      const bool is_offline = failure->is_unreachable && !has_reached_server_;
      if (failures >= (is_offline ? std::min(kRetriesWhenOffline, policy.retries) : policy.retries)) {
        fail(failure->cause, failure->is_unreachable ? advice_when_unreachable(url_)
                                                     : "run the same command later, and it goes on from here");
      }
      double wait_s = std::min(std::ldexp(policy.first_wait_s, static_cast<int>(failures++)), kLongestBackOff);
      if (failure->wait_s) wait_s = static_cast<double>(std::min(*failure->wait_s, kLongestRequestedWait));
      warn(fmt::format("{}: {}; trying again in {:g} s", path_.filename().string(), failure->cause, wait_s));
      wait(wait_s);
    }
  }

  [[noreturn]] void fail(const std::string& cause, const std::string& advice) const {
    throw std::runtime_error(fmt::format("cannot download {}: {}; {}", shown_url_, cause, advice));
  }

  void wait(double seconds) const {
    using Clock = std::chrono::steady_clock;
    const auto end = Clock::now() + std::chrono::duration<double>(seconds);
    while (Clock::now() < end) {
      progress_(part_.size(), total_);
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }

  // Whether the response's body is the file, or the rest of it. A server may ignore the range that was asked for.
  bool accept(const HttpResponse& response) {
    if (response.status == kOk) {
      part_.restart(response.header("etag"));
      total_ = number_after(response.header("content-length"), "");
      return true;
    }
    if (response.status != kPartialContent) return false;
    const std::string range = response.header("content-range");
    total_ = number_after(range, "/");
    const bool is_same_file = part_.tag().empty() || response.header("etag") == part_.tag();
    return is_same_file && number_after(range, "bytes ") == part_.size();
  }

  HttpResponse get(int64_t first_byte, const std::function<bool(const HttpResponse&, std::string_view)>& on_body) {
    HttpResponse response = http_get(url_, first_byte, {on_body, [&] { progress_(part_.size(), total_); }});
    has_reached_server_ = has_reached_server_ || response.status != 0;
    sha256_ = sha256_in(response.hub_tag);
    return response;
  }

  Failure connection_failure(const HttpResponse& response) const {
    if (response.failure == HttpFailure::permanent) {
      fail(response.cause, "check HF_ENDPOINT, any proxy, and the certificates in CURL_CA_BUNDLE");
    }
    return {response.cause, response.failure == HttpFailure::unreachable};
  }

  // Absent once the whole file is there.
  std::optional<Failure> attempt() {
    std::optional<bool> is_accepted;
    const auto on_body = [&](const HttpResponse& response, std::string_view bytes) {
      if (!is_accepted) is_accepted = accept(response);
      if (*is_accepted) part_.append(bytes);
      return *is_accepted;
    };
    const HttpResponse response = get(part_.size(), on_body);
    if (response.failure != HttpFailure::none) return connection_failure(response);
    if (!(is_accepted ? *is_accepted : accept(response))) return refusal(response);
    if (part_.size() == total_.value_or(part_.size())) {
      if (sha256_.empty() || sha256_of(part_.synced()) == sha256_) return std::nullopt;
      part_.restart();
      return Failure{"what arrived has another SHA-256 than the server gives, and was deleted"};
    }
    Failure wrong_size{fmt::format("got {} bytes of {}", part_.size(), *total_)};
    if (part_.size() > *total_) part_.restart();
    return wrong_size;
  }

  Failure refusal(const HttpResponse& response) {
    if (response.status == kPartialContent || response.status == kRangeNotSatisfiable) {
      part_.restart();
      return {"what was downloaded before does not fit the server's file", false, 0};
    }
    const std::string cause = fmt::format("the server answered {}", response.status);
    if (is_temporary(response.status)) return {cause, false, number_after(response.header("retry-after"), "")};
    if (response.status != kNotFound) fail(cause, "check HF_ENDPOINT and any proxy");
    throw NotFound(fmt::format("cannot download {}: {}, so it has no such file; check HF_ENDPOINT", shown_url_, cause));
  }

  std::string url_;
  std::string shown_url_;
  fs::path path_;
  const DownloadProgress& progress_;
  Part part_;
  std::optional<int64_t> total_;
  std::string sha256_;
  bool has_reached_server_ = false;
};

}  // namespace

std::string download(const std::string& url, const fs::path& path, const RetryPolicy& policy,
                     const DownloadProgress& progress) {
  return Download(url, path, progress).run(policy);
}

std::string ask_sha256(const std::string& url, const fs::path& path, const RetryPolicy& policy,
                       const DownloadProgress& progress) {
  return Download(url, path, progress).ask_sha256(policy);
}

}  // namespace lathe
