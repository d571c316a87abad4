#include "runtime/base/encoding.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <cstdint>
#include <cstring>
#include <new>

namespace lathe {

// Whole corpora pass through here on one thread, so ASCII is skipped eight bytes at a time.
size_t valid_utf8_prefix(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  for (size_t at = 0, next = 0; at < text.size(); at = next) {
    uint64_t eight = ~uint64_t{0};
    if (at + sizeof eight <= text.size()) std::memcpy(&eight, bytes + at, sizeof eight);
    UChar32 code = 0;
    if ((eight & 0x8080808080808080U) == 0) {
      next += sizeof eight;
    } else {
      U8_NEXT(bytes, next, text.size(), code);
    }
    if (code < 0) return at;
  }
  return text.size();
}

TextDecoder::TextDecoder(std::string_view& start) {
  UErrorCode status = U_ZERO_ERROR;
  int32_t mark_bytes = 0;
  const std::string mark(start.substr(0, 4));
  const char* found = ucnv_detectUnicodeSignature(mark.data(), static_cast<int32_t>(mark.size()), &mark_bytes, &status);
  // ICU also knows the marks of encodings that no editor writes, and one of them is plain ASCII.
  const std::string_view name = found != nullptr ? found : "";
  if (name == "UTF-8") start.remove_prefix(mark_bytes);
  if (!name.starts_with("UTF-16") && !name.starts_with("UTF-32")) return;
  start.remove_prefix(mark_bytes);
  encoding_ = found;
  converter_.reset(ucnv_open(found, &status), ucnv_close);
  ucnv_setToUCallBack(converter_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
  if (U_FAILURE(status)) throw std::bad_alloc();  // these converters are built in, so only memory can be missing
}

bool TextDecoder::decode(std::string_view bytes, bool is_last, std::string& text) {
  if (is_utf8()) {
    pending_ += bytes;
    const size_t valid = valid_utf8_prefix(pending_);
    text.append(pending_, 0, valid);
    pending_.erase(0, valid);
    return pending_.size() < (is_last ? 1 : U8_MAX_LENGTH);
  }
  std::u16string utf16(bytes.size() / 2 + 2, 0);  // with room for a character that began in the last chunk
  char16_t* to = utf16.data();
  const char* from = bytes.data();
  UErrorCode status = U_ZERO_ERROR;
  ucnv_toUnicode(converter_.get(), &to, to + utf16.size(), &from, from + bytes.size(), nullptr,
                 static_cast<UBool>(is_last), &status);
  icu::UnicodeString(utf16.data(), static_cast<int32_t>(to - utf16.data())).toUTF8String(text);
  return U_SUCCESS(status);
}

}  // namespace lathe
