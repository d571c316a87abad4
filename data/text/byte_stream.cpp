// zlib and zstd are called directly, because libarchive ignores gzip's checksum and cannot read `zstd --long=31`.
#include "data/text/byte_stream.h"

#define ZLIB_CONST
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <cerrno>
#include <cstring>
#include <new>
#include <utility>

#include "runtime/base/require.h"

namespace lathe {
namespace {

[[noreturn]] void reject_damaged(const std::string& name, const char* cause) {
  reject("{}: the compressed data is damaged ({}); copy or download the file again", name, cause);
}

}  // namespace

ByteStream::Descriptor::~Descriptor() {
  if (value >= 0) close(value);
}

ByteStream::ByteStream(const TextInput& input, bool decompress) : name_(input.name), input_(kChunkBytes, '\0') {
  descriptor_.value = input.path == kStandardInput ? dup(STDIN_FILENO) : open(input.path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_.value < 0) reject("{}: cannot open: {}", name_, std::strerror(errno));
  refill();
  if (!decompress) return;
  if (unread_.starts_with("\x1f\x8b")) {
    constexpr int kExpectGzipHeader = 16;
    gzip_ = std::shared_ptr<z_stream>(new z_stream{}, [](z_stream* stream) {
      inflateEnd(stream);
      delete stream;
    });
    if (inflateInit2(gzip_.get(), MAX_WBITS + kExpectGzipHeader) != Z_OK) throw std::bad_alloc();
  } else if (unread_.starts_with("\x28\xb5\x2f\xfd") || unread_.starts_with("\x50\x2a\x4d\x18")) {  // zstd, pzstd
    zstd_.reset(ZSTD_createDCtx(), ZSTD_freeDCtx);
    if (!zstd_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(zstd_.get(), ZSTD_d_windowLogMax, 31);  // large dumps often use --long=31
  }
}

bool ByteStream::refill() {
  size_t filled = 0;
  while (filled < kChunkBytes && !has_ended_) {
    const ssize_t got = read(descriptor_.value, input_.data() + filled, kChunkBytes - filled);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) reject("{}: cannot read: {}", name_, std::strerror(errno));
    has_ended_ = got == 0;
    filled += got;
  }
  bytes_read_ += static_cast<int64_t>(filled);
  unread_ = {input_.data(), filled};
  return filled > 0;
}

size_t ByteStream::decompress_gzip(std::span<char> output) {
  if (is_between_streams_) {
    while (unread_.starts_with('\0')) unread_.remove_prefix(1);  // gzip allows padding
    if (unread_.empty()) return 0;
    inflateReset(gzip_.get());
  }
  gzip_->next_in = reinterpret_cast<const Bytef*>(unread_.data());
  gzip_->avail_in = static_cast<uInt>(unread_.size());
  gzip_->next_out = reinterpret_cast<Bytef*>(output.data());
  gzip_->avail_out = static_cast<uInt>(output.size());
  const int status = inflate(gzip_.get(), Z_NO_FLUSH);
  if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) reject_damaged(name_, zError(status));
  is_between_streams_ = status == Z_STREAM_END;
  unread_.remove_prefix(unread_.size() - gzip_->avail_in);
  return output.size() - gzip_->avail_out;
}

size_t ByteStream::decompress_zstd(std::span<char> output) {
  ZSTD_inBuffer from{unread_.data(), unread_.size(), 0};
  ZSTD_outBuffer to{output.data(), output.size(), 0};
  const size_t status = ZSTD_decompressStream(zstd_.get(), &to, &from);
  if (ZSTD_isError(status) != 0) reject_damaged(name_, ZSTD_getErrorName(status));
  is_between_streams_ = status == 0;
  unread_.remove_prefix(from.pos);
  return to.pos;
}

std::string_view ByteStream::next_chunk() {
  if (!gzip_ && !zstd_) {
    if (unread_.empty()) refill();
    return std::exchange(unread_, {});
  }
  output_.resize(kChunkBytes);
  size_t filled = 0;
  while (filled < kChunkBytes) {
    const bool has_input = !unread_.empty() || refill();
    if (!has_input && is_between_streams_) break;
    const std::span<char> rest = std::span(output_).subspan(filled);
    const size_t written = gzip_ ? decompress_gzip(rest) : decompress_zstd(rest);
    if (!has_input && written == 0 && !is_between_streams_) reject_damaged(name_, "it is cut short");
    filled += written;
  }
  return {output_.data(), filled};
}

}  // namespace lathe
