#include "apps/report/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "apps/terminal.h"
#include "runtime/base/text.h"

namespace lathe {
namespace {

bool begins_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

size_t offset_of_character(std::string_view text, size_t index) {
  for (size_t offset = 0; offset < text.size(); ++offset) {
    if (begins_character(text[offset]) && index-- == 0) return offset;
  }
  return text.size();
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
  std::string escaped;
  for (const char c : safe_text(text)) {
    if (std::string_view("&<>\"'").find(c) == std::string_view::npos) {
      escaped += c;
    } else {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    }
  }
  return escaped;
}

std::string csv_text(std::string_view text) {
  std::string cell = one_line(text);
  const size_t first = cell.find_first_not_of(' ');
  if (first != std::string::npos && first == cell.find_first_of("=+-@")) cell.insert(0, 1, '\'');
  if (cell.find_first_of(",;\"") == std::string::npos) return cell;
  return fmt::format("\"{}\"", replace_all(cell, "\"", "\"\""));
}

size_t count_characters(std::string_view text) { return std::ranges::count_if(text, begins_character); }

std::string shorten(std::string_view text, size_t most_characters) {
  const size_t characters = count_characters(text);
  if (characters <= most_characters) return std::string(text);
  const size_t head = (most_characters - 1) / 2;
  const size_t tail = most_characters - 1 - head;
  return fmt::format("{}…{}", text.substr(0, offset_of_character(text, head)),
                     text.substr(offset_of_character(text, characters - tail)));
}

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) text.append(i > 0 ? separator : "").append(words[i]);
  return text;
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

std::string format_rate(double rate) {
  if (rate <= 0 || rate > 0.9995e-3) return fmt::format("{:.3g}", rate);
  const double exponent = std::floor(std::log10(rate * 1.0005));
  return fmt::format("{:.3g}e{:.0f}", rate / std::pow(10.0, exponent), exponent);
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
