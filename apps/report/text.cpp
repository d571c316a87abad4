#include "apps/report/text.h"

#include <fmt/ranges.h>
#include <unicode/utf8.h>

#include <charconv>
#include <cmath>

#include "apps/terminal.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

// The byte at which each character of UTF-8 text starts.
std::vector<size_t> character_offsets(std::string_view text) {
  std::vector<size_t> offsets;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!U8_IS_TRAIL(text[i])) offsets.push_back(i);
  }
  return offsets;
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string safe_text(std::string_view bytes) {
  SafeText filter;
  std::string text = filter.feed(bytes);
  text += filter.finish();
  // XML forbids these two, although UTF-8 can carry them.
  for (const char* forbidden : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) text = replace_all(text, forbidden, "\uFFFD");
  return text;
}

}  // namespace

std::string one_line(std::string_view text) { return replace_all(replace_all(safe_text(text), "\n", " "), "\t", " "); }

std::string escape_markup(std::string_view text) {
  std::string escaped = safe_text(text);
  for (const char c : {'&', '<', '>', '"', '\''}) escaped = replace_all(escaped, {&c, 1}, fmt::format("&#{};", int{c}));
  return escaped;
}

std::string csv_text(std::string_view text) {
  std::string cell = one_line(text);
  const size_t first = cell.find_first_not_of(' ');
  if (first != std::string::npos && first == cell.find_first_of("=+-@")) cell.insert(0, 1, '\'');
  if (cell.find_first_of(",;\"") == std::string::npos) return cell;
  return fmt::format("\"{}\"", replace_all(cell, "\"", "\"\""));
}

size_t count_characters(std::string_view text) { return character_offsets(text).size(); }

std::string shorten(std::string_view text, size_t most_characters) {
  const std::vector<size_t> offsets = character_offsets(text);
  if (offsets.size() <= most_characters) return std::string(text);
  const size_t head = (most_characters - 1) / 2;
  const size_t tail = most_characters - 1 - head;
  return fmt::format("{}…{}", text.substr(0, offsets[head]), text.substr(offsets.at(offsets.size() - tail)));
}

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  return fmt::to_string(fmt::join(words, separator));
}

std::string list_some(std::vector<std::string> words) {
  constexpr size_t kMostListed = 4;
  if (words.size() > kMostListed) {
    words[kMostListed - 1] = fmt::format("{} more", words.size() - kMostListed + 1);
    words.resize(kMostListed);
  }
  return join_words(words, "and");
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::optional<double> leading_number(std::string_view text) {
  double value = 0;
  const bool is_number = std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
  return is_number && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

std::string format_loss(double loss) {
  return std::abs(loss) < 1e3 ? fmt::format("{:.4f}", loss) : fmt::format("{:.3g}", loss);
}

std::string format_setting(double value) {
  if (value <= 0 || value > 0.9995e-3) return fmt::format("{:.3g}", value);
  const double exponent = std::floor(std::log10(value * 1.0005));
  return fmt::format("{:.3g}e{:.0f}", value / std::pow(10.0, exponent), exponent);
}

std::string format_factor(double factor) { return fmt::format("{:.2f}×", factor); }

std::string format_tokens(double tokens) {
  for (const char* suffix : {"", "K", "M", "B"}) {
    if (tokens < 999.5) return fmt::format("{:.3g}{}", tokens, suffix);
    tokens /= 1e3;
  }
  return fmt::format("{:.4g}T", tokens);
}

std::string format_amount(double amount) {
  return fmt::format("{:.{}f}", amount, amount >= 99.95 ? 0 : (amount >= 9.995 ? 1 : 2));
}

}  // namespace lathe
