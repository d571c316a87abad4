#include "data/text/byte_stream.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "data/text/decompressor.h"
#include "runtime/base/require.h"

namespace lathe {

ByteStream::Descriptor::~Descriptor() {
  if (value >= 0) close(value);
}

ByteStream::ByteStream(const TextInput& input, bool unpack) : name_(input.name), stored_(kBlockBytes, '\0') {
  descriptor_.value = input.path == kStandardInput ? dup(STDIN_FILENO) : open(input.path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_.value < 0) reject("{}: cannot open: {}", name_, std::strerror(errno));
  refill();
  if (unpack) decompressor_ = make_decompressor(name_, unused_);
}

ByteStream::~ByteStream() = default;

bool ByteStream::refill() {
  size_t filled = 0;
  while (filled < kBlockBytes && !has_ended_) {
    const ssize_t got = read(descriptor_.value, stored_.data() + filled, kBlockBytes - filled);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) reject("{}: cannot read: {}", name_, std::strerror(errno));
    has_ended_ = got == 0;
    filled += got;
  }
  bytes_read_ += static_cast<int64_t>(filled);
  unused_ = {stored_.data(), filled};
  return filled > 0;
}

std::string_view ByteStream::next_block() {
  if (!decompressor_) {
    if (unused_.empty()) refill();
    return std::exchange(unused_, {});
  }
  unpacked_.resize(kBlockBytes);
  size_t filled = 0;
  while (filled < kBlockBytes) {
    const bool has_input = !unused_.empty() || refill();
    const size_t made = decompressor_->unpack(unused_, std::span(unpacked_).subspan(filled));
    filled += made;
    if (has_input || made > 0) continue;
    if (decompressor_->is_between_streams()) break;
    reject("{}: the compressed data is cut short, after {} bytes; copy or download the file again", name_, bytes_read_);
  }
  return {unpacked_.data(), filled};
}

}  // namespace lathe
