#include "runtime/base/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "runtime/base/require.h"

namespace lathe {
namespace {

using namespace std::string_view_literals;

struct ByteOrderMark {
  std::string_view bytes;
  const char* encoding;
};

// UTF-32's come first, as one of them starts with one of UTF-16's.
constexpr std::array kWideMarks = {
    ByteOrderMark{"\xff\xfe\0\0"sv, "UTF-32LE"},
    ByteOrderMark{"\0\0\xfe\xff"sv, "UTF-32BE"},
    ByteOrderMark{"\xff\xfe"sv, "UTF-16LE"},
    ByteOrderMark{"\xfe\xff"sv, "UTF-16BE"},
};
constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
constexpr size_t kLongestCharacter = 4;  // bytes, in all these encodings

// The length of the character with which `text` starts; 0 if it is invalid or incomplete.
size_t utf8_length(std::string_view text) {
  constexpr std::array<uint32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const auto first = static_cast<uint8_t>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(first));
  if (length == 0) return 1;
  if (length == 1 || length > std::min(kLongestCharacter, text.size())) return 0;
  uint32_t code = first & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if ((byte & 0xc0U) != 0x80) return 0;
    code = (code << 6) | (byte & 0x3fU);
  }
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kSmallest[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

// Appends as much of `bytes` as can be converted, and returns how much that was.
size_t convert(iconv_t converter, std::string& bytes, std::string& text) {
  char* from = bytes.data();
  size_t unread = bytes.size();
  size_t room = 2 * bytes.size();
  text.resize(text.size() + room);
  char* to = text.data() + text.size() - room;
  iconv(converter, &from, &unread, &to, &room);
  text.resize(text.size() - room);
  return bytes.size() - unread;
}

}  // namespace

// Whole corpora pass through here on one thread, so ASCII goes eight bytes at a time.
size_t valid_utf8_prefix(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    uint64_t eight = ~uint64_t{0};
    if (at + sizeof eight <= text.size()) std::memcpy(&eight, text.data() + at, sizeof eight);
    const size_t length = (eight & 0x8080808080808080U) == 0 ? sizeof eight : utf8_length(text.substr(at));
    if (length == 0) break;
    at += length;
  }
  return at;
}

TextDecoder::TextDecoder(std::string_view& start) {
  for (const ByteOrderMark& mark : kWideMarks) {
    if (!start.starts_with(mark.bytes)) continue;
    start.remove_prefix(mark.bytes.size());
    encoding_ = mark.encoding;
    iconv_t converter = iconv_open("UTF-8", encoding_);
    if (reinterpret_cast<intptr_t>(converter) == -1) reject("this system cannot read {}; save it as UTF-8", encoding_);
    converter_.reset(converter, iconv_close);
    return;
  }
  if (start.starts_with(kUtf8Mark)) start.remove_prefix(kUtf8Mark.size());
}

bool TextDecoder::decode(std::string_view bytes, bool is_last, std::string& text) {
  pending_ += bytes;
  const size_t used = is_utf8() ? valid_utf8_prefix(pending_) : convert(converter_.get(), pending_, text);
  if (is_utf8()) text.append(pending_, 0, used);
  pending_.erase(0, used);
  return pending_.size() < (is_last ? 1 : kLongestCharacter);
}

}  // namespace lathe
