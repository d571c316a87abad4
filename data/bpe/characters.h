// Reads UTF-8 and sorts characters into the classes that pre-tokenizers tell apart.
#pragma once

#include <cstdint>

namespace lathe::bpe {

enum class CharClass : uint8_t { other, letter, number, space };

// A byte that starts no valid character counts as a character of its own, with this code and the class `other`.
inline constexpr char32_t kNotUtf8 = 0x110000;

struct Character {
  char32_t code;
  uint8_t bytes;
  CharClass kind;
};

inline constexpr struct AsciiClasses {
  CharClass of[128]{};

  constexpr AsciiClasses() {
    for (int c = 'a'; c <= 'z'; ++c) of[c] = of[c - 'a' + 'A'] = CharClass::letter;
    for (int c = '0'; c <= '9'; ++c) of[c] = CharClass::number;
    for (int c = '\t'; c <= '\r'; ++c) of[c] = CharClass::space;
    of[int{' '}] = CharClass::space;
  }
} kAsciiClasses;

Character non_ascii_character_at(const char* at, const char* end);

// Needs at < end.
inline Character character_at(const char* at, const char* end) {
  const auto byte = static_cast<uint8_t>(*at);
  return byte < 0x80 ? Character{byte, 1, kAsciiClasses.of[byte]} : non_ascii_character_at(at, end);
}

// The character that ends at `at`. Needs begin < at.
Character character_before(const char* begin, const char* at);

// The end of the sequence of characters of one class that starts at `at`.
inline const char* skip_class(CharClass kind, const char* at, const char* end) {
  while (at < end) {
    const Character next = character_at(at, end);
    if (next.kind != kind) break;
    at += next.bytes;
  }
  return at;
}

// By the Digits pre-tokenizer's definition.
bool is_digit(Character character);

}  // namespace lathe::bpe
