// Reads a log that has a line of JSON for each step or for some, also while training writes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

#include "apps/train/log/metrics_line.h"
#include "runtime/io/lines.h"

namespace lathe {

// NaN unless the number is there, and fits an int64_t.
inline double amount_at(const LogLine& line, const std::string& key) {
  const double value = number_at(line, key).value_or(NAN);
  return value >= 0 && value <= 9e18 ? value : NAN;
}

struct StepLine {
  double step = 0;
  double tokens = 0;
  LogLine values{};

  bool follows(const StepLine& other) const { return step > other.step && tokens > other.tokens; }
};

// Visits the lines whose steps and tokens ascend, and returns the number of the others.
inline int64_t for_each_step(const std::filesystem::path& path, FunctionRef<void(const StepLine&)> visit) {
  int64_t damaged_lines = 0;
  StepLine visited;
  StepLine last;  // held back until the next line confirms it
  for_each_line(path, [&](std::string_view text, bool has_ended) {
    LogLine values = parse_log_line(text);
    StepLine line{amount_at(values, "step"), amount_at(values, "tokens"), std::move(values)};
    if (line.follows(last)) {
      if (last.step > 0) visit(last);
      visited = std::exchange(last, std::move(line));
      return;
    }
    // Training may still be writing a line that has not ended.
    if (has_ended && text.find_first_not_of(" \t") != std::string_view::npos) ++damaged_lines;
    // If this line fits in place of the last one, that one had a number that was too large.
    if (line.follows(visited)) last = std::move(line);
  });
  if (last.step > 0) visit(last);
  return damaged_lines;
}

}  // namespace lathe
