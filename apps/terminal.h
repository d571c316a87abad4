#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/base/log.h"

namespace lathe {

// Turns a stream of arbitrary bytes into text that is safe to show: valid UTF-8, with no control codes but newline
// and tab. A carriage return is dropped, and everything else that is unsafe becomes U+FFFD.
class SafeText {
 public:
  // Holds back a character until its last byte has come.
  std::string feed(std::string_view bytes);
  std::string finish();

 private:
  std::string pending_;
};

// These flush, and ignore a closed stream: a run must still save when its reader has gone.
void print_raw(std::string_view bytes, std::FILE* stream = stdout);
// These two pass the text through SafeText.
void print_text(std::string_view text, std::FILE* stream = stdout);
void print_line(std::string_view text, std::FILE* stream = stdout);

// From now on the print functions write nothing to stdout.
void mute_standard_output();

// Sends warnings to `handler` for its lifetime.
class ScopedWarningHandler {
 public:
  explicit ScopedWarningHandler(WarningHandler handler) : outer_(set_warning_handler(std::move(handler))) {}
  ~ScopedWarningHandler() { set_warning_handler(outer_); }
  ScopedWarningHandler(const ScopedWarningHandler&) = delete;
  ScopedWarningHandler& operator=(const ScopedWarningHandler&) = delete;

  // Hands a warning to the handler that this one replaced.
  void pass_on(const std::string& message) const;

 private:
  WarningHandler outer_;
};

// For commands whose output is their result: throws if some of it could not be written.
void require_output_written();

// The width of the terminal, or 0 if stdout is not a terminal that can redraw a line.
int terminal_columns();

// From now on terminal_columns() returns 0.
void ignore_terminal();

// A label in a column of its own, and beside it the lines of `text`. It ends in a newline.
std::string labelled(const std::string& label, const std::string& text);

// "42s", "3m05s", "2h10m" or "4d07h".
std::string format_duration(double seconds);

}  // namespace lathe
