#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct z_stream_s;   // NOLINT(readability-identifier-naming)
struct ZSTD_DCtx_s;  // NOLINT(readability-identifier-naming)

namespace lathe {

inline constexpr const char* kStandardInput = "-";

// A file, a pipe or standard input.
struct TextInput {
  std::filesystem::path path;
  std::string name;   // for messages; its extension hints at the format
  int64_t size = -1;  // on disk; -1 for a pipe, which can be read only once
};

// The bytes of an input, decompressed if it is in gzip or zstd format. Every failure is an InputError.
class ByteStream {
 public:
  static constexpr size_t kChunkBytes = 64 << 10;

  explicit ByteStream(const TextInput& input, bool decompress = true);
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  // Valid until the next call. Only the last chunk is short, even from a pipe. After it, chunks are empty.
  std::string_view next_chunk();
  // Counts the compressed bytes.
  int64_t bytes_read() const { return bytes_read_; }

 private:
  struct Descriptor {
    int value = -1;
    ~Descriptor();
  };

  bool refill();
  // Each consumes from unread_, and returns how many bytes it wrote.
  size_t decompress_gzip(std::span<char> output);
  size_t decompress_zstd(std::span<char> output);

  std::string name_;
  Descriptor descriptor_;
  int64_t bytes_read_ = 0;
  bool has_ended_ = false;
  std::string input_;
  std::string_view unread_;  // the end of input_
  std::string output_;
  std::shared_ptr<z_stream_s> gzip_;
  std::shared_ptr<ZSTD_DCtx_s> zstd_;
  bool is_between_streams_ = false;  // a file may hold several compressed streams, end to end
};

}  // namespace lathe
