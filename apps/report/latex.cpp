// The tables in LaTeX. They need only booktabs and graphicx, under any font encoding and engine.
#include <fmt/core.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <utility>

#include "apps/report/output.h"
#include "apps/report/table_files.h"
#include "apps/report/text.h"
#include "apps/report/vectors.h"

namespace lathe {
namespace {

// A character that pdfLaTeX does not know would stop it, so there its code stands in. The default font encoding lacks
// some Latin letters that T1 has.
constexpr std::string_view kCharacterMacro =
    R"(\providecommand{\lathechar}[2]{\ifdefined\Umathchar#1\else\ifcsname u8:\detokenize{#1}\endcsname
  {\ifnum"#2<"250 \fontencoding{T1}\selectfont\fi#1}\else[U+#2]\fi\fi}
)";

std::string latex_character(std::string_view character, char32_t code) {
  static const std::map<std::string_view, std::string_view> commands = {{"\\", "\\textbackslash{}"},
                                                                        {"~", "\\textasciitilde{}"},
                                                                        {"^", "\\textasciicircum{}"},
                                                                        {"|", "\\textbar{}"},
                                                                        {"<", "\\textless{}"},
                                                                        {">", "\\textgreater{}"},
                                                                        {"`", "\\textasciigrave{}"},
                                                                        {"'", "\\textquotesingle{}"},
                                                                        {"\"", "\\texttt{\\char34}"},
                                                                        {"±", "$\\pm$"},
                                                                        {"×", "$\\times$"},
                                                                        {"≈", "$\\approx$"},
                                                                        {"ο", "$o$"}};
  constexpr std::array kGreek = {"alpha", "beta",   "gamma",   "delta", "epsilon", "zeta", "eta",  "theta", "iota",
                                 "kappa", "lambda", "mu",      "nu",    "xi",      "",     "pi",   "rho",   "varsigma",
                                 "sigma", "tau",    "upsilon", "phi",   "chi",     "psi",  "omega"};
  if (const auto found = commands.find(character); found != commands.end()) return std::string(found->second);
  if (code >= U'α' && code <= U'ω') return fmt::format("$\\{}$", kGreek.at(code - U'α'));
  if (code > 127) return fmt::format("\\lathechar{{{}}}{{{:04X}}}", character, uint32_t{code});
  if (character.find_first_of("_%&#${}") == 0) return fmt::format("\\{}", character);
  // The \\ that ends the row before would take these for its options.
  if (character.find_first_of("[*") == 0) return fmt::format("{{{}}}", character);
  return std::string(character);
}

std::string latex_text(std::string_view users_text) {
  const std::string text = one_line(users_text);
  std::string escaped;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    int32_t code = 0;
    U8_NEXT_UNSAFE(text, end, code);
    if ((code == '-' || code == ',') && escaped.ends_with(text[start])) escaped += "{}";  // two would be a ligature
    escaped += latex_character(std::string_view(text).substr(start, end - start), static_cast<char32_t>(code));
  }
  return escaped;
}

// What follows the integer part of a plain number: ".25*" of "+1.25*". Absent for "3e-4" or "12 KiB".
std::optional<std::string> fraction_of(const std::string& cell) {
  if (cell.empty() || cell.find_first_not_of("+-0123456789.*×") != std::string::npos) return std::nullopt;
  return cell.substr(std::min(cell.size(), cell.find_first_not_of("+-0123456789")));
}

// Invisible digits after the shorter numbers put the decimal points in line. This bold is as wide as plain digits.
std::vector<std::string> latex_cells(const Column& column, const std::vector<bool>& is_best) {
  std::vector<std::string> cells = mapped(column.cells, latex_text);
  std::string longest;
  for (const std::string& cell : column.cells) {
    longest = std::ranges::max(longest, fraction_of(cell).value_or(""), {}, count_characters);
  }
  for (size_t row = 0; row < cells.size(); ++row) {
    if (column.heading != "arm" && cells[row].starts_with('-')) cells[row].replace(0, 1, "$-$");
    if (is_best[row]) cells[row] = fmt::format("{{\\fontseries{{b}}\\selectfont {}}}", cells[row]);
    const size_t own = fraction_of(column.cells[row]).value_or(longest).size();
    if (column.is_number && own < longest.size())
      cells[row] += fmt::format("\\phantom{{{}}}", latex_text(longest.substr(own)));
  }
  return cells;
}

// a to z, then aa.
std::string note_letter(size_t index) {
  return (index < 26 ? "" : note_letter(index / 26 - 1)) + static_cast<char>('a' + index % 26);
}

// Adds a letter to the row's name for each of its marks, and returns what the letters mean.
std::vector<std::string> letter_marks(const Column& notes, std::vector<std::string>& names) {
  std::vector<std::string> marks;
  for (size_t row = 0; row < names.size(); ++row) {
    std::vector<std::string> letters;
    for (const auto part : std::views::split(notes.cells[row], std::string_view(", "))) {
      const std::string mark(part.begin(), part.end());
      const auto index = static_cast<size_t>(std::ranges::find(marks, mark) - marks.begin());
      if (index == marks.size()) marks.push_back(mark);
      letters.push_back(note_letter(index));
    }
    if (!letters.empty()) names[row] += fmt::format("\\textsuperscript{{{}}}", join(letters, ","));
  }
  for (size_t i = 0; i < marks.size(); ++i) {
    marks[i] = fmt::format("\\textsuperscript{{{}}}\\,{}.", note_letter(i), latex_text(marks[i]));
  }
  return marks;
}

std::string latex_table(const TitledTable& titled, size_t number) {
  Table table = titled.table;
  for (Column& column : table) {
    if (column.heading != "notes")
      column = {latex_text(column.heading), column.is_number, latex_cells(column, titled.best_cells(column))};
  }
  std::vector<std::string> notes;
  if (const auto marks = std::ranges::find(table, "notes", &Column::heading); marks != table.end()) {
    const Column column = std::move(*marks);
    table.erase(marks);
    const auto names = std::ranges::find(table, false, &Column::is_number);
    notes = letter_marks(column, (names == table.end() ? table.at(0) : *names).cells);
  }
  if (const std::string note = titled.star_note(); !note.empty()) notes.push_back(latex_text(note));

  std::string rows;
  for (size_t row = 0; row < table.at(0).cells.size(); ++row) {
    rows += join(mapped(table, [&](const Column& column) { return column.cells[row]; }), " & ") + " \\\\\n";
  }
  const auto alignments = mapped(table, [](const Column& column) { return std::string(column.is_number ? "r" : "l"); });
  return fmt::format(R"(
\begin{{table}}
\centering\footnotesize\setlength{{\tabcolsep}}{{3pt}}
\caption{{{}.}}\label{{tab:lathe-{}}}\smallskip
\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{%
\begin{{tabular}}{{@{{}}{}@{{}}}}
\toprule
{} \\
\midrule
{}\bottomrule
\end{{tabular}}}}
{}\end{{table}}
)",
                     latex_text(titled.title), number, join(alignments, ""),
                     join(mapped(table, &Column::heading), " & "), rows,
                     notes.empty() ? "" : fmt::format("\\par\\smallskip\\scriptsize {}\n", join(notes, "\n")));
}

}  // namespace

std::string latex_file(const std::vector<TitledTable>& tables) {
  std::string floats;
  for (size_t i = 0; i < tables.size(); ++i) floats += latex_table(tables[i], i + 1);
  return fmt::format("% {}\n% The next report replaces this file. It needs \\usepackage{{booktabs,graphicx}}.\n{}{}",
                     kReportSignature, floats.find("\\lathechar") == std::string::npos ? "" : kCharacterMacro, floats);
}

}  // namespace lathe
