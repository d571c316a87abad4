#include "data/text/decompressor.h"

#include <new>
#include <utility>

#ifdef LATHE_WITH_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif
#ifdef LATHE_WITH_ZSTD
#include <zstd.h>
#endif

#include "runtime/base/require.h"

namespace lathe {
namespace {

#ifdef LATHE_WITH_ZLIB
class Gzip final : public Decompressor {
 public:
  explicit Gzip(std::string name) : name_(std::move(name)) {
    constexpr int kExpectGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kExpectGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

  size_t unpack(std::string_view& input, std::span<char> output) override {
    if (has_ended_) {
      while (input.starts_with('\0')) input.remove_prefix(1);  // padding, which gzip allows
      if (input.empty()) return 0;
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      reject("{}: the gzip data is damaged ({}); copy or download the file again", name_,
             stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    has_ended_ = status == Z_STREAM_END;
    input.remove_prefix(input.size() - stream_.avail_in);
    return output.size() - stream_.avail_out;
  }

  bool is_between_streams() const override { return has_ended_; }

 private:
  std::string name_;
  z_stream stream_{};
  bool has_ended_ = false;
};
#endif

#ifdef LATHE_WITH_ZSTD
class Zstd final : public Decompressor {
 public:
  explicit Zstd(std::string name) : name_(std::move(name)), stream_(ZSTD_createDCtx()) {
    if (stream_ == nullptr) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(stream_, ZSTD_d_windowLogMax, 31);  // large dumps are often packed with --long=31
  }
  ~Zstd() override { ZSTD_freeDCtx(stream_); }

  size_t unpack(std::string_view& input, std::span<char> output) override {
    if (has_ended_ && input.empty()) return 0;
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(stream_, &to, &from);
    if (ZSTD_isError(status) != 0) {
      reject("{}: the zstd data is damaged ({}); copy or download the file again", name_, ZSTD_getErrorName(status));
    }
    has_ended_ = status == 0;
    input.remove_prefix(from.pos);
    return to.pos;
  }

  bool is_between_streams() const override { return has_ended_; }

 private:
  std::string name_;
  ZSTD_DCtx* stream_;
  bool has_ended_ = false;
};
#endif

[[maybe_unused, noreturn]] void reject_missing(const std::string& name, const char* format, const char* library) {
  reject(
      "{0} is compressed with {1}, and this lathe was built without {2}; install that and build again, or pipe the "
      "file through `{1} -dc`",
      name, format, library);
}

}  // namespace

std::unique_ptr<Decompressor> make_decompressor(const std::string& name, std::string_view start) {
  if (start.starts_with("\x1f\x8b")) {
#ifdef LATHE_WITH_ZLIB
    return std::make_unique<Gzip>(name);
#else
    reject_missing(name, "gzip", "zlib");
#endif
  }
  // The second is a frame to be skipped, with which pzstd begins.
  if (start.starts_with("\x28\xb5\x2f\xfd") || start.starts_with("\x50\x2a\x4d\x18")) {
#ifdef LATHE_WITH_ZSTD
    return std::make_unique<Zstd>(name);
#else
    reject_missing(name, "zstd", "libzstd");
#endif
  }
  return nullptr;
}

}  // namespace lathe
