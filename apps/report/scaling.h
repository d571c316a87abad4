// How the arms' results change with the model's size, and what they need to reach a loss.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "apps/report/comparison.h"
#include "apps/report/power_law.h"

namespace lathe {

// One arm over the sizes.
struct Trend {
  std::string arm;
  int series = 0;
  std::vector<Reading> readings{};  // one for each of the chart's sizes
  PowerLaw law{};
};

// A table, and a figure of the same numbers.
struct Chart {
  enum class Kind : uint8_t { loss, speed_up, rate, cost };

  std::string name;  // of its files
  std::string title;
  std::string quantity;
  Kind kind = Kind::cost;
  std::function<std::string(double)> format;
  std::vector<std::string> sizes{};  // the columns' headings
  std::vector<Trend> trends{};

  // x is training FLOPs for a loss, and otherwise parameters.
  const char* x_unit() const { return kind == Kind::loss ? "FLOPs" : "parameters"; }
  std::string format_x(double x) const;
};

struct ScalingSection {
  std::string heading;
  bool is_summary = true;  // false for the matching budgets other than the one that leads the report
  std::vector<Chart> charts{};
  std::vector<std::string> notes{};  // among them, why a value is withheld
};

// The summary comes first. Leaves out the charts that would have no value.
std::vector<ScalingSection> study_scaling(const Collection& all, const Findings& findings);

}  // namespace lathe
