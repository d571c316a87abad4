// report.html: a single file that loads no other.
#pragma once

#include <string>
#include <vector>

#include "apps/report/comparison.h"

namespace lathe {

struct Figure {
  std::string name;  // of its file, without ".svg"
  std::string svg;
};

struct Figures {
  std::vector<Figure> over_budgets;
  std::vector<std::vector<Figure>> by_comparison;
};

std::string make_page(const Collection& all, const Findings& findings, const Figures& figures);

}  // namespace lathe
