#include "apps/terminal.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include "apps/screen.h"

namespace lathe {
namespace {

constexpr const char* kReplacement = "\xef\xbf\xbd";

bool is_muted = false;
bool ignores_terminal = false;

// Empty if it is not set.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

std::string SafeText::feed(std::string_view bytes) {
  pending_ += bytes;
  const auto* const data = reinterpret_cast<const uint8_t*>(pending_.data());
  const int64_t size = std::ssize(pending_);
  int64_t whole = size;
  U8_TRUNCATE_IF_INCOMPLETE(data, 0, whole);
  std::string text;
  for (int64_t end = 0; end < whole;) {
    const int64_t begin = end;
    UChar32 code = 0;
    U8_NEXT(data, end, whole, code);  // negative if it is invalid
    if (code == '\r') continue;
    const bool is_safe = code >= 0 && (u_charType(code) != U_CONTROL_CHAR || code == '\n' || code == '\t');
    text += is_safe ? pending_.substr(begin, end - begin) : kReplacement;
  }
  pending_.erase(0, whole);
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

void print_text(std::string_view text, std::FILE* stream) {
  print_raw(lay_out(SafeText().feed(text), screen_of(stream)), stream);
}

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

// COLUMNS may narrow a terminal but not widen it, since its value outlives a change of the window's size.
Screen screen_of(std::FILE* stream) {
  constexpr int64_t kWidest = 1000;
  if (ignores_terminal || isatty(fileno(stream)) == 0 || variable("TERM") == "dumb") return {};
  winsize size{};
  int64_t columns = ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
  const int64_t wanted = std::strtoll(variable("COLUMNS").c_str(), nullptr, 10);
  if (wanted > 0 && (columns == 0 || wanted < columns)) columns = wanted;
  return {static_cast<int>(columns > 0 ? std::min(columns, kWidest) : 80), variable("NO_COLOR").empty()};
}

int terminal_columns() { return screen_of(stdout).columns; }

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
