#include "apps/screen.h"

#include <fmt/core.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <utility>
#include <vector>

namespace lathe {
namespace {

using Texts = std::vector<std::string>;
constexpr size_t kNone = std::string::npos;

constexpr const char* kBold = "1";
constexpr const char* kRed = "1;31";
constexpr const char* kGreen = "32";
constexpr const char* kYellow = "1;33";

// In the terminal's cells: an accent takes none, and a Chinese character two.
size_t width_of(std::string_view text) {
  const auto* const data = reinterpret_cast<const uint8_t*>(text.data());
  size_t width = 0;
  for (int64_t at = 0, size = std::ssize(text); at < size;) {
    UChar32 code = 0;
    U8_NEXT(data, at, size, code);
    const int32_t kind = u_getIntPropertyValue(code, UCHAR_EAST_ASIAN_WIDTH);
    if (u_charType(code) != U_NON_SPACING_MARK) width += kind == U_EA_WIDE || kind == U_EA_FULLWIDTH ? 2 : 1;
  }
  return width;
}

Texts split(std::string_view text, char separator) {
  Texts parts(1);
  for (const char byte : text) {
    if (byte == separator) {
      parts.emplace_back();
    } else {
      parts.back() += byte;
    }
  }
  return parts;
}

Texts characters_of(std::string_view text) {
  Texts characters;
  for (const char byte : text) {
    if (characters.empty() || !U8_IS_TRAIL(byte)) characters.emplace_back();
    characters.back() += byte;
  }
  return characters;
}

std::string trimmed(const std::string& text) { return text.substr(0, text.find_last_not_of(' ') + 1); }

std::string styled(const std::string& text, const char* style, const Screen& screen) {
  return screen.has_colour ? fmt::format("\x1b[{}m{}\x1b[0m", style, text) : text;
}

// Lines

// Where the text starts, after any indent and any label.
size_t text_start(const std::string& line) {
  constexpr size_t kLongestLabel = 30;
  const size_t first = std::min(line.find_first_not_of(' '), line.size());
  const size_t after_label = line.find_first_not_of(' ', line.find("  ", first));
  return after_label <= kLongestLabel ? after_label : first;
}

// The last word of a quotation, or of a file's name with spaces in it, that starts at `first`; or else `first`.
size_t end_of_name(const Texts& words, size_t first) {
  constexpr size_t kMostWords = 8;
  const std::string& word = words[first];
  const size_t opening = word.starts_with('(') ? 1 : word.find('=') + 1;  // as in key='a b'
  if (opening < word.size() && std::string_view("`'\"").find(word[opening]) != kNone) {
    for (size_t last = first; last < words.size(); ++last) {
      if (words[last].find(word[opening], last == first ? opening + 1 : 0) != kNone) return last;
    }
  }
  size_t end = first;
  std::string path = word.substr(opening);
  for (size_t last = first + 1; last < std::min(words.size(), first + kMostWords); ++last) {
    path += " " + words[last];
    std::error_code ignored;
    const std::string name = path.substr(0, std::min(path.find(':'), path.find_last_not_of(",;.)") + 1));
    if (name.find(' ') != kNone && std::filesystem::exists(name, ignored)) end = last;
  }
  return end;
}

// "a = 1", "a=1 b=2", "1.5 GB" and "lr: 0.1," are each read, or copied, as one.
bool belong_together(const std::string& left, const std::string& right) {
  constexpr std::array<std::string_view, 6> kUnits = {"B", "kB", "MB", "GB", "TB", "ms"};
  const bool is_unit = std::ranges::count(kUnits, right.substr(0, right.find_first_of(",;:.)"))) > 0;
  const bool are_overrides = left.find('=') != kNone && right.find('=') != kNone && !left.ends_with(',');
  return left == "=" || right == "=" || are_overrides || is_unit || (left.ends_with(':') && right.ends_with(','));
}

// The parts between which a line may break. An empty one stands for a second space.
Texts unbreakable_parts(const std::string& text) {
  const Texts words = split(text, ' ');
  Texts parts;
  size_t held_until = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0 && (i <= held_until || belong_together(words[i - 1], words[i]))) {
      parts.back() += " " + words[i];
    } else {
      parts.push_back(words[i]);
    }
    // A command without quotes runs to the end of its line.
    const bool is_command = words[i] == "lathe" && (i == 0 || words[i - 1] == "with:");
    held_until = std::max(held_until, is_command ? words.size() : end_of_name(words, i));
  }
  return parts;
}

// Later lines begin below line[start]. A part that is wider than the screen is left to the terminal, whose own
// wrapping does not show in a copy.
std::string wrapped(const std::string& line, size_t start, size_t columns) {
  if (width_of(line) <= columns || line.starts_with("{\"")) return line;
  std::string text = line.substr(0, start);
  size_t used = width_of(text);
  const std::string indent(start > 0 ? std::min(used, columns / 2) : 2, ' ');
  const char* gap = "";
  for (const std::string& part : unbreakable_parts(line.substr(start))) {
    const size_t width = width_of(part);
    if (*gap != '\0' && width > 0 && used + 1 + width > columns) {
      text = trimmed(text).append("\n").append(indent);
      used = indent.size();
      gap = "";
    }
    text += gap + part;
    used += width_of(gap) + width;
    gap = " ";
  }
  return text;
}

std::string shown_line(const std::string& line, const Screen& screen) {
  const std::string text = wrapped(line, text_start(line), screen.columns);
  for (const auto& [word, style] : {std::pair<std::string, const char*>{"error:", kRed}, {"warning:", kYellow}}) {
    if (text.starts_with(word)) return styled(word, style, screen) + text.substr(word.size());
  }
  const bool is_heading = text.ends_with(':') && text.find(' ') == kNone;
  return is_heading ? styled(text, kBold, screen) : text;
}

// Tables

// The [begin, end) of each run of characters in `ink`. One space does not end a run.
std::vector<std::pair<size_t, size_t>> spans_of(const std::string& ink) {
  std::vector<std::pair<size_t, size_t>> spans;
  for (size_t begin = ink.find_first_not_of(' '); begin != kNone;) {
    const size_t end = std::min(ink.find("  ", begin), ink.size());
    spans.emplace_back(begin, end);
    begin = ink.find_first_not_of(' ', end);
  }
  return spans;
}

// The cells of the table that starts at lines[first], by column and padded to its width. Empty if there is none.
std::vector<Texts> table_at(const Texts& lines, size_t first) {
  std::vector<Texts> rows;
  std::string ink;  // not a space wherever some row has none
  for (size_t i = first; i < lines.size() && lines[i].find("  ") != kNone; ++i) {
    Texts row = characters_of(trimmed(lines[i]));
    std::string more = ink;
    more.resize(std::max(ink.size(), row.size()), ' ');
    for (size_t at = 0; at < row.size(); ++at) more[at] = row[at] == " " ? more[at] : 'x';
    if (spans_of(more).size() < 3) break;
    ink = more;
    rows.push_back(std::move(row));
  }
  std::vector<Texts> table;
  if (rows.size() < 2) return table;
  for (const auto& [begin, end] : spans_of(ink)) {
    Texts& cells = table.emplace_back(rows.size());
    size_t width = 0;
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t at = begin; at < std::min(end, rows[row].size()); ++at) cells[row] += rows[row][at];
      cells[row] = trimmed(cells[row]);
      width = std::max(width, width_of(cells[row]));
    }
    for (std::string& cell : cells) cell.append(width - width_of(cell), ' ');
  }
  return table;
}

bool is_ranking(const std::vector<Texts>& table) { return trimmed(table[0][0]).ends_with('#'); }

// As few tables as fit. Each repeats the column that names the rows, which in a ranking is the second. The last column
// is often a note, and wraps if it has half the width.
std::vector<Texts> cut_to_fit(const std::vector<Texts>& table, size_t columns) {
  const size_t repeated = is_ranking(table) ? 2 : 1;
  Texts names = table[0];
  for (size_t row = 0; repeated == 2 && row < names.size(); ++row) names[row] += "  " + table[1][row];
  std::vector<Texts> parts{names};
  for (size_t i = repeated; i < table.size(); ++i) {
    const bool is_last = i + 1 == table.size();
    const size_t needed = std::min(width_of(table[i][0]), is_last ? columns / 2 : kNone);
    if (i > repeated && width_of(parts.back()[0]) + 2 + needed > columns) parts.push_back(names);
    for (size_t row = 0; row < names.size(); ++row) {
      std::string& line = parts.back()[row];
      const size_t start = line.size() + 2;
      line += "  " + table[i][row];
      if (is_last && trimmed(line).size() > start) line = wrapped(trimmed(line), start, columns);
    }
  }
  for (size_t part = 1; part < parts.size(); ++part) {  // rows with nothing more to show
    for (size_t row = 0; row < names.size(); ++row) {
      if (trimmed(parts[part][row]) == trimmed(names[row])) parts[part][row].clear();
    }
  }
  return parts;
}

std::string shown_table(const std::vector<Texts>& table, const Texts& as_written, const Screen& screen) {
  const auto columns = static_cast<size_t>(screen.columns);
  const bool fits = std::ranges::all_of(as_written, [&](const std::string& row) { return width_of(row) <= columns; });
  const bool has_best = is_ranking(table) && trimmed(table[0][1]).ends_with('1');
  std::string text;
  for (const Texts& rows : fits ? std::vector<Texts>{as_written} : cut_to_fit(table, columns)) {
    if (!text.empty()) text += "\n";
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::string row = trimmed(rows[i]);
      if (row.empty()) continue;
      const bool stands_out = i == 0 || (i == 1 && has_best);
      text += (stands_out ? styled(row, i == 0 ? kBold : kGreen, screen) : row) + "\n";
    }
  }
  return text;
}

}  // namespace

std::string lay_out(std::string_view text, const Screen& screen) {
  if (screen.columns == 0) return std::string(text);
  const Texts lines = split(text, '\n');
  std::string shown;
  for (size_t i = 0; i < lines.size();) {
    if (const std::vector<Texts> table = table_at(lines, i); !table.empty()) {
      const auto first = lines.begin() + static_cast<int64_t>(i);
      shown += shown_table(table, {first, first + std::ssize(table[0])}, screen);
      i += table[0].size();
      continue;
    }
    shown += shown_line(lines[i++], screen) + "\n";
  }
  shown.pop_back();
  return shown;
}

std::string progress_line(const std::string& head, std::optional<double> share, std::string text, int room,
                          int columns) {
  constexpr int64_t kNarrowestBar = 5;
  const auto most = static_cast<size_t>(std::max(columns - 1, 1));
  const int64_t width = columns - 1 - static_cast<int64_t>(width_of(head)) - room - 3;
  std::string line = head;
  if (share && width >= kNarrowestBar) {
    line += fmt::format("[{:<{}}] ", std::string(static_cast<size_t>(static_cast<double>(width) * *share), '='), width);
  }
  while (width_of(line + text) > most && text.find("  ") != text.rfind("  ")) {
    const size_t last = text.rfind("  ");
    const size_t before = text.rfind("  ", last - 1);
    text.erase(before, last - before);
  }
  std::string shown;
  for (const std::string& character : characters_of(line + text)) {
    if (width_of(shown + character) > most) break;
    shown += character;
  }
  return shown;
}

}  // namespace lathe
