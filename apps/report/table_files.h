// table.tex and table.md: a report's tables, for a paper and for a README. Every cell stays plain text in both.
#pragma once

#include <string>
#include <vector>

#include "apps/report/tables.h"

namespace lathe {

struct TitledTable {
  std::string title;
  Table table;
  // The headings of the columns whose lowest, or highest, number is set in bold. A cell begins with its number.
  std::vector<std::string> lowest_wins = {"loss"};
  std::vector<std::string> highest_wins = {"speed-up"};

  // For each cell, whether it is the best. If all are equal, none is.
  std::vector<bool> best_cells(const Column& column) const;
  // What the star after a time means, or "" if the table has none.
  std::string star_note() const;
};

// A float for each table, to \input. The marks in a column "notes" become letters beside the row's name.
std::string latex_file(const std::vector<TitledTable>& tables);
std::string markdown_file(const std::vector<TitledTable>& tables);

}  // namespace lathe
