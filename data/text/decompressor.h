#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace lathe {

// Unpacks a stream, or several that were joined end to end.
class Decompressor {
 public:
  Decompressor() = default;
  virtual ~Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  // Drops what it uses from `input`, and returns how much of `output` it filled. Throws InputError for damaged data.
  virtual size_t unpack(std::string_view& input, std::span<char> output) = 0;
  // Whether the input may end here.
  virtual bool is_between_streams() const = 0;
};

// For the file `name` that begins with `start`; nullptr unless that is how gzip or zstd begins.
std::unique_ptr<Decompressor> make_decompressor(const std::string& name, std::string_view start);

}  // namespace lathe
