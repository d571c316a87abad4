#pragma once

#include <functional>
#include <string>
#include <vector>

#include "apps/report/comparison.h"
#include "apps/report/scaling.h"

namespace lathe {

struct Column {
  std::string heading;
  bool is_number = false;  // aligned to the right
  std::vector<std::string> cells{};
};
using Table = std::vector<Column>;

// A row for each entry, in order. All tables leave out empty columns.
Table ranking_table(const Comparison& comparison);
// A row for each run.
Table runs_table(const std::vector<Run>& runs);
// A row for each trend.
Table scaling_table(const Chart& chart);

// "1.42× [1.30, 1.55]", with * if it is from shared hardware, and ? for an end that the data does not bound.
std::string format_measure(const Measure& measure, const std::function<std::string(double)>& format);

std::string as_text(const Table& table);

// A row for each run, with numbers in full.
std::string results_csv(const Collection& all, const Findings& findings);

// "optimizer.lr=0.003 optimizer.beta2=0.99": what a sweep chose for this trial.
std::string searched_values(const Run& run);

}  // namespace lathe
