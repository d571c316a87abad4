#include "data/bpe/nfc.h"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uniset.h>

#include <algorithm>
#include <cstdint>

#include "runtime/base/require.h"

namespace lathe::bpe {
namespace {

void check(UErrorCode status) {
  if (U_FAILURE(status)) throw std::runtime_error(fmt::format("ICU cannot normalize text: {}", u_errorName(status)));
}

// The `tokenizers` library normalizes by the tables of Unicode 9, and so leaves later characters alone.
const icu::Normalizer2& normalizer() {
  static icu::UnicodeSet known;
  static const icu::FilteredNormalizer2 filtered = [] {
    UErrorCode status = U_ZERO_ERROR;
    known.applyPattern(icu::UnicodeString(u"[:age=9.0:]"), status).freeze();
    const icu::Normalizer2* nfc = icu::Normalizer2::getNFCInstance(status);
    check(status);
    return icu::FilteredNormalizer2(*nfc, known);
  }();
  return filtered;
}

}  // namespace

// Nothing below U+0300, whose first byte is CC, changes or joins the character before it. So ICU need only see each
// sequence of non-ASCII characters that has such a byte, and the character before it.
std::string_view to_nfc(std::string_view text, std::string& storage) {
  const auto may_change = [](uint8_t byte) { return byte >= 0xcc; };
  const auto is_ascii = [](uint8_t byte) { return byte < 0x80; };
  const char* done = text.data();
  const char* end = done + text.size();
  const char* found = std::find_if(done, end, may_change);
  if (found == end) return text;

  storage.clear();
  icu::StringByteSink<std::string> sink(&storage);
  for (; found != end; found = std::find_if(done, end, may_change)) {
    const char* first = found;
    while (first > done && !is_ascii(*first)) --first;
    storage.append(done, first);
    done = std::find_if(found, end, is_ascii);
    if (done - first > INT32_MAX) reject("the text runs for 2 GB without an ASCII character; break it into lines");
    UErrorCode status = U_ZERO_ERROR;
    normalizer().normalizeUTF8(0, {first, static_cast<int32_t>(done - first)}, sink, nullptr, status);
    check(status);
  }
  return storage.append(done, end);
}

bool nfc_keeps(char32_t left, char32_t right) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2& nfc = normalizer();
  const auto code = static_cast<UChar32>(left);
  return nfc.isInert(static_cast<UChar32>(right)) && nfc.hasBoundaryBefore(code) &&
         nfc.isNormalized(icu::UnicodeString(code), status);
}

}  // namespace lathe::bpe
