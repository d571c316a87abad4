#include "apps/report/table_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "apps/report/output.h"
#include "apps/report/plot.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

// Escapes what GitHub takes for emphasis, code, links, HTML, maths, emoji or the end of a cell.
std::string markdown_text(std::string_view text) {
  constexpr std::string_view kSpecial = "\\`*_~[]<>&|$#:@";
  std::string escaped;
  for (const char c : one_line(text)) {
    if (kSpecial.find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

// Padded, so that the source reads as a table too.
std::string markdown_table(const TitledTable& titled) {
  const Table& table = titled.table;
  const Column bar{"|", false, std::vector<std::string>(table.at(0).cells.size() + 1, "|")};
  Table source = {bar};
  for (const Column& column : table) {
    const std::vector<bool> is_best = titled.best_cells(column);
    Column escaped{markdown_text(column.heading), column.is_number, {column.is_number ? "--:" : ":--"}};
    for (size_t row = 0; row < column.cells.size(); ++row) {
      escaped.cells.push_back(fmt::format("{0}{1}{0}", is_best[row] ? "**" : "", markdown_text(column.cells[row])));
    }
    source.insert(source.end(), {escaped, bar});
  }
  return as_text(source);
}

}  // namespace

std::vector<bool> TitledTable::best_cells(const Column& column) const {
  const bool is_low = std::ranges::count(lowest_wins, column.heading) > 0;
  const std::vector<double> numbers = known_values(column.cells, leading_number);
  std::vector<bool> is_best(column.cells.size());
  if (numbers.empty() || !(is_low || std::ranges::count(highest_wins, column.heading) > 0)) return is_best;
  if (std::ranges::count(column.cells, "withheld") > 0) return is_best;  // that one may be the best
  const auto [low, high] = std::ranges::minmax(numbers);
  for (size_t row = 0; row < is_best.size(); ++row) {
    is_best[row] = low < high && leading_number(column.cells[row]) == (is_low ? low : high);
  }
  return is_best;
}

std::string TitledTable::star_note() const {
  const auto has_star = [](const Column& column) {
    const auto is_starred = [](const std::string& cell) { return leading_number(cell) && cell.find('*') != cell.npos; };
    return column.heading != "arm" && std::ranges::any_of(column.cells, is_starred);
  };
  return std::ranges::any_of(table, has_star) ? kSharedHardwareFootnote : "";
}

std::string markdown_file(const std::vector<TitledTable>& tables) {
  std::string text = fmt::format("{}\n", kReportSignature);
  for (const TitledTable& one : tables) {
    text += fmt::format("\n### {}\n\n{}\n", markdown_text(one.title), markdown_table(one));
    if (const std::string note = one.star_note(); !note.empty()) text += fmt::format("\n{}\n", markdown_text(note));
  }
  return text;
}

}  // namespace lathe
