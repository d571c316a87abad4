// How much room a figure's text takes, in pixels at the usual size, and how to fit it into less.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lathe {

inline constexpr double kLineHeight = 14;

// An upper estimate, since the reader's font is unknown.
double text_width(std::string_view text);
// That of the widest, or 0.
double text_width(const std::vector<std::string>& lines);

// Breaks at a space if it can, else after punctuation, else anywhere.
std::vector<std::string> wrap_text(std::string_view text, double width);
// Cuts from the middle what that many lines cannot hold.
std::vector<std::string> fit_text(std::string_view text, double width, size_t most_lines);

}  // namespace lathe
