#include "apps/report/lettering.h"

#include <unicode/utf8.h>

#include <algorithm>

#include "apps/report/text.h"

namespace lathe {
namespace {

// By classes of DejaVu Sans at 12 pixels, the widest of the usual fonts. A character counts at its first byte.
double byte_width(char byte) {
  const auto is_among = [&](std::string_view bytes) { return bytes.find(byte) != std::string_view::npos; };
  const auto code = static_cast<unsigned char>(byte);
  if (U8_IS_TRAIL(code)) return 0;
  if (code >= 0xF0) return 15;
  if (code >= 0xE0 || is_among("mMW%@")) return 12;
  if (code >= 0x80 || is_among("w+=<>~^#&")) return 10.1;
  if (is_among("ijlIJ .,:;'|/\\")) return 4;
  if (is_among("frt-()[]!")) return 5;
  if (is_among("csz_*")) return 6.6;
  return byte >= 'A' && byte <= 'Z' ? 9.5 : 7.7;
}

// The bytes of the first line, which has at least one character.
size_t first_line(std::string_view text, double width) {
  size_t end = 0;
  for (double used = 0; end < text.size(); ++end) {
    used += byte_width(text[end]);
    if (used > width && end > 0 && !U8_IS_TRAIL(text[end])) break;
  }
  if (end == text.size()) return end;
  for (const char* breaks : {" ", "-_/,="}) {
    const size_t last = text.find_last_of(breaks, end - 1);
    if (last != std::string_view::npos && last >= end / 2) return last + 1;
  }
  return end;
}

}  // namespace

double text_width(std::string_view text) {
  double width = 0;
  for (const char byte : text) width += byte_width(byte);
  return width;
}

double text_width(const std::vector<std::string>& lines) {
  double width = 0;
  for (const std::string& line : lines) width = std::max(width, text_width(line));
  return width;
}

std::vector<std::string> wrap_text(std::string_view text, double width) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    std::string& line = lines.emplace_back(text.substr(0, first_line(text, width)));
    text.remove_prefix(line.size());
    if (line.ends_with(' ')) line.pop_back();
  }
  return lines;
}

std::vector<std::string> fit_text(std::string_view text, double width, size_t most_lines) {
  constexpr size_t kMostCharacters = 160;  // more than a figure's width holds
  for (size_t kept = kMostCharacters * most_lines;; --kept) {
    kept = std::max<size_t>(2, std::min(kept, count_characters(text)));
    std::vector<std::string> lines = wrap_text(shorten(text, kept), width);
    if (lines.size() <= most_lines || kept == 2) return lines;
  }
}

}  // namespace lathe
