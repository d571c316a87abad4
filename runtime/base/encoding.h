// Text as editors save it: in UTF-8, or in UTF-16 or UTF-32 behind a byte-order mark.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace lathe {

// How many bytes at the start of `text` are whole characters of UTF-8.
size_t valid_utf8_prefix(std::string_view text);

// Turns a file's bytes, which may be cut anywhere, into UTF-8.
class TextDecoder {
 public:
  // Takes the encoding from the byte-order mark at the file's `start`, and drops that. Without one it is UTF-8.
  explicit TextDecoder(std::string_view& start);

  // "UTF-8", "UTF-16LE" and so on.
  const char* encoding() const { return encoding_; }
  bool is_utf8() const { return !converter_; }

  // Appends the whole characters. False if it stopped at bytes that are none; pending() then starts with those.
  bool decode(std::string_view bytes, bool is_last, std::string& text);
  const std::string& pending() const { return pending_; }

 private:
  const char* encoding_ = "UTF-8";
  std::shared_ptr<void> converter_;
  std::string pending_;
};

}  // namespace lathe
