// Lays plain text out for a terminal. The print functions of terminal.h apply this, so callers write text as it should
// be in a file. Escape codes are added here, after SafeText has removed any that the text had.
#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

namespace lathe {

struct Screen {
  int columns = 0;  // 0 for a pipe, a file or TERM=dumb
  bool has_colour = false;
};

// What `stream` is connected to just now.
Screen screen_of(std::FILE* stream);

// Wraps long lines between words, below the text that follows their label. A path, a command and JSON stay whole.
// Lines that share three or more columns, two spaces apart, are a table: a wide one is cut into several.
std::string lay_out(std::string_view text, const Screen& screen);

// "head [====    ] text", narrower than `columns`, since a wrapped line cannot be redrawn. The bar shows `share` in the
// width that `room` for the text leaves. Fields of the text are two spaces apart; its first and last are kept longest.
std::string progress_line(const std::string& head, std::optional<double> share, std::string text, int room,
                          int columns);

}  // namespace lathe
