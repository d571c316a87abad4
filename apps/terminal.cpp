#include "apps/terminal.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

namespace lathe {
namespace {

constexpr const char* kReplacement = "\xef\xbf\xbd";

bool is_muted = false;
bool ignores_terminal = false;

// The bytes in a character that starts with this one; 0 if none does.
size_t character_length(uint8_t first) {
  if (first < 0x80) return 1;
  if (first < 0xc2 || first > 0xf4) return 0;
  if (first < 0xe0) return 2;
  return first < 0xf0 ? 3 : 4;
}

bool is_safe(std::string_view character) {
  const auto first = static_cast<uint8_t>(character[0]);
  if (character.size() == 1) return (first >= 0x20 && first != 0x7f) || first == '\n' || first == '\t';
  uint32_t code = first & (0x7fU >> character.size());
  for (const char byte : character.substr(1)) code = (code << 6) | (static_cast<uint8_t>(byte) & 0x3fU);
  if (character.size() == 2) return code >= 0xa0;  // 0x80 to 0x9f are control codes
  if (character.size() == 3) return code >= 0x800 && (code < 0xd800 || code > 0xdfff);
  return code >= 0x10000 && code <= 0x10ffff;
}

}  // namespace

std::string SafeText::feed(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    const bool continues = (static_cast<uint8_t>(byte) & 0xc0U) == 0x80;
    if (!continues) text += finish();
    if (byte == '\r') continue;
    pending_ += byte;
    const size_t length = character_length(pending_[0]);
    if (pending_.size() < length) continue;
    text += length > 0 && is_safe(pending_) ? pending_ : kReplacement;
    pending_.clear();
  }
  return text;
}

std::string SafeText::finish() {
  if (pending_.empty()) return "";
  pending_.clear();
  return kReplacement;
}

void print_raw(std::string_view bytes, std::FILE* stream) {
  if (is_muted && stream == stdout) return;
  std::fwrite(bytes.data(), 1, bytes.size(), stream);
  std::fflush(stream);
}

void print_text(std::string_view text, std::FILE* stream) { print_raw(SafeText().feed(text), stream); }

void print_line(std::string_view text, std::FILE* stream) { print_text(std::string(text) + "\n", stream); }

void mute_standard_output() { is_muted = true; }

void ScopedWarningHandler::pass_on(const std::string& message) const {
  if (outer_) return outer_(message);
  print_line("warning: " + message, stderr);
}

void require_output_written() {
  if (std::ferror(stdout) != 0) throw std::runtime_error("cannot write to standard output");
}

void ignore_terminal() { ignores_terminal = true; }

int terminal_columns() {
  if (ignores_terminal) return 0;
  const char* kind = std::getenv("TERM");
  if (isatty(STDOUT_FILENO) == 0 || (kind != nullptr && std::string_view(kind) == "dumb")) return 0;
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string labelled(const std::string& label, const std::string& text) {
  constexpr int kLabelWidth = 11;
  std::string lines = fmt::format("{:<{}}", label, kLabelWidth);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\n') {
      lines += text[i];
    } else if (i + 1 < text.size()) {
      lines += "\n" + std::string(kLabelWidth, ' ');
    }
  }
  return lines + "\n";
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

}  // namespace lathe
