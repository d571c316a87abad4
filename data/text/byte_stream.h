#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace lathe {

inline constexpr const char* kStandardInput = "-";

// A file, a pipe or standard input.
struct TextInput {
  std::filesystem::path path;
  std::string name;   // for messages; its extension hints at the format
  int64_t size = -1;  // as stored; -1 for what can be read only once
};

class Decompressor;

// The bytes of an input, unpacked if they start as gzip or zstd does. Every failure is an InputError.
class ByteStream {
 public:
  static constexpr size_t kBlockBytes = 64 << 10;

  explicit ByteStream(const TextInput& input, bool unpack = true);
  ~ByteStream();
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  // Valid until the next call. Only the last block is short, however a pipe delivers them; then they are empty.
  std::string_view next_block();
  // Before unpacking.
  int64_t bytes_read() const { return bytes_read_; }

 private:
  struct Descriptor {
    int value = -1;
    ~Descriptor();
  };

  bool refill();

  std::string name_;
  Descriptor descriptor_;
  int64_t bytes_read_ = 0;
  bool has_ended_ = false;
  std::string stored_;
  std::string_view unused_;  // the end of stored_
  std::unique_ptr<Decompressor> decompressor_;
  std::string unpacked_;
};

}  // namespace lathe
