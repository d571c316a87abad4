#include "data/shards/shard_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "runtime/base/require.h"

namespace lathe {

namespace fs = std::filesystem;

ShardWriter::ShardWriter(fs::path prefix, int64_t vocab_size, int64_t shard_tokens)
    : prefix_(std::move(prefix)),
      format_(vocab_size <= 1 << 16 ? kGpt2Shard : kLlama3Shard),
      shard_tokens_(shard_tokens) {
  LATHE_REQUIRE(shard_tokens >= 1 && shard_tokens <= INT32_MAX, "a shard cannot hold {} tokens", shard_tokens);
}

void ShardWriter::write(std::span<const int32_t> ids) {
  while (!ids.empty()) {
    if (!open_) {
      if (std::ssize(shards_) == kMaxShards) reject("this takes over {} shards; raise --shard-tokens", kMaxShards);
      open_.emplace(shards_.emplace_back(fmt::format("{}{:06}.bin", prefix_.string(), shards_.size())));
      open_->write(std::string(kHeaderBytes, '\0').data(), kHeaderBytes);
    }
    const int64_t count = std::min<int64_t>(std::ssize(ids), shard_tokens_ - size_ % shard_tokens_);
    const void* bytes = ids.data();
    if (format_.token_bytes == sizeof(uint16_t)) {
      ids_as_uint16_.assign(ids.begin(), ids.begin() + count);
      bytes = ids_as_uint16_.data();
    }
    open_->write(bytes, count * format_.token_bytes);
    ids = ids.subspan(count);
    size_ += count;
    if (size_ % shard_tokens_ == 0) close_shard();
  }
}

void ShardWriter::close_shard() {
  open_->finish();
  open_.reset();
  write_header();
}

std::vector<fs::path> ShardWriter::finish() {
  if (open_) close_shard();
  return shards_;
}

// The header comes last, once the count is known.
void ShardWriter::write_header() const {
  const fs::path& shard = shards_.back();
  const int64_t tokens = (size_ - 1) % shard_tokens_ + 1;
  const std::array<int32_t, 3> header = {format_.magic, format_.version, static_cast<int32_t>(tokens)};
  const int descriptor = open(shard.c_str(), O_WRONLY | O_CLOEXEC);
  const bool is_done =
      descriptor >= 0 && pwrite(descriptor, header.data(), sizeof header, 0) == sizeof header && fsync(descriptor) == 0;
  const int code = errno;
  if (descriptor >= 0) close(descriptor);
  if (!is_done) throw std::system_error(code, std::generic_category(), shard.string() + ": cannot write");
}

}  // namespace lathe
