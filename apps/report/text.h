// Names and numbers as a report writes them. Names come from users' folders, and must stay text wherever they go.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lathe {

// Valid UTF-8 on one line, with no control codes.
std::string one_line(std::string_view text);
// For an element's content or a quoted attribute, in HTML and in SVG. Keeps line breaks.
std::string escape_markup(std::string_view text);
// Quotes the cell if needed, and puts an apostrophe before what a spreadsheet would run as a formula.
std::string csv_text(std::string_view text);

size_t count_characters(std::string_view text);
// Cuts from the middle, since run names often differ at the end. `most_characters` is at least 2.
std::string shorten(std::string_view text, size_t most_characters);
std::string join(const std::vector<std::string>& words, std::string_view separator);
// "a, b, c and 5 more".
std::string list_some(std::vector<std::string> words);
// "1 seed", "3 seeds".
std::string counted(int64_t count, std::string_view noun);

// The finite number that the text begins with.
std::optional<double> leading_number(std::string_view text);

// "2.4137".
std::string format_loss(double loss);
// A learning rate or a weight decay: "0.003", "3e-4".
std::string format_setting(double value);
// "1.42×".
std::string format_factor(double factor);
// "0", "750K", "2.68B".
std::string format_tokens(double tokens);
// "0.42", "12.5", "1250": three digits, and never an exponent.
std::string format_amount(double amount);

}  // namespace lathe
