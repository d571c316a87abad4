// Text as editors save it: UTF-8, or UTF-16 or UTF-32 with a byte-order mark.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

struct UConverter;

namespace lathe {

// The length of the longest prefix of `text` that is valid UTF-8.
size_t valid_utf8_prefix(std::string_view text);

// Converts a file to UTF-8, one chunk at a time. A chunk may end within a character.
class TextDecoder {
 public:
  // Reads the encoding from the byte-order mark, and removes the mark from `start`. No mark means UTF-8.
  explicit TextDecoder(std::string_view& start);

  const char* encoding() const { return encoding_; }
  bool is_utf8() const { return !converter_; }

  // Appends the complete characters to `text`. Stops at an invalid byte, and returns false.
  bool decode(std::string_view bytes, bool is_last, std::string& text);
  // The byte at which decode() stopped, in a UTF-8 file.
  unsigned char invalid_byte() const { return pending_[0]; }

 private:
  const char* encoding_ = "UTF-8";
  std::shared_ptr<UConverter> converter_;
  std::string pending_;
};

}  // namespace lathe
