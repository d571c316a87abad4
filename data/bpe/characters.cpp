#include "data/bpe/characters.h"

#include <algorithm>
#include <span>
#include <vector>

#include "data/bpe/unicode_ranges.h"

namespace lathe::bpe {
namespace {

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

// By code point, up to the last that is not `other`.
std::vector<CharClass> list_classes() {
  std::vector<CharClass> classes;
  const auto mark = [&](std::span<const CodeRange> ranges, CharClass kind) {
    classes.resize(std::max<size_t>(classes.size(), ranges.back().last + 1), CharClass::other);
    for (const auto [first, last] : ranges) std::fill(classes.begin() + first, classes.begin() + last + 1, kind);
  };
  mark(kLetters, CharClass::letter);
  mark(kNumbers, CharClass::number);
  mark(kSpaces, CharClass::space);
  return classes;
}

constexpr Character kStrayByte{kNotUtf8, 1, CharClass::other};

}  // namespace

Character non_ascii_character_at(const char* at, const char* end) {
  static const std::vector<CharClass> classes = list_classes();
  constexpr char32_t kSmallestOfLength[] = {0, 0, 0x80, 0x800, 0x10000};

  const auto lead = static_cast<uint8_t>(*at);
  const uint8_t bytes = 2 + (lead >= 0xe0) + (lead >= 0xf0);
  if (lead < 0xc2 || lead > 0xf4 || end - at < bytes) return kStrayByte;
  char32_t code = lead & (0x7f >> bytes);
  for (int i = 1; i < bytes; ++i) {
    if (!is_continuation(at[i])) return kStrayByte;
    code = code << 6 | (at[i] & 0x3f);
  }
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  if (code < kSmallestOfLength[bytes] || code >= kNotUtf8 || is_surrogate) return kStrayByte;
  return {code, bytes, code < classes.size() ? classes[code] : CharClass::other};
}

Character character_before(const char* begin, const char* at) {
  const char* start = at - 1;
  while (start > begin && at - start < 4 && is_continuation(*start)) --start;
  const Character character = character_at(start, at);
  return start + character.bytes == at ? character : kStrayByte;
}

bool is_digit(Character character) {
  const auto holds_it = [&](CodeRange range) { return character.code >= range.first && character.code <= range.last; };
  return character.kind == CharClass::number || std::ranges::any_of(kNewerDigits, holds_it);
}

}  // namespace lathe::bpe
