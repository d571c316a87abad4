// report.html: a single file that loads no other.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "apps/report/comparison.h"
#include "apps/report/scaling.h"

namespace lathe {

struct Figure {
  std::string name;  // of its file, without ".svg"
  std::string svg;
};

struct Figures {
  std::map<std::string, Figure> by_chart;                   // by name
  std::map<std::string, std::vector<Figure>> over_budgets;  // by size
  std::vector<std::vector<Figure>> by_comparison;
  std::string history_section;  // HTML
};

std::string figures_html(const std::vector<Figure>& figures);

std::string make_page(const Collection& all, const Findings& findings, const std::vector<ScalingSection>& scaling,
                      const Figures& figures);

}  // namespace lathe
