// Turns sweeps and runs into a report: results.csv, figures as SVG, and report.html.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lathe {

// Each of `folders` is a sweep, a run, or a folder of those; they may still be running. Writes the report into `out`
// and prints its table. Throws InputError for a folder that holds no run. Speed-ups are over the arm `baseline`, by
// default AdamW's.
void write_report(const std::vector<std::filesystem::path>& folders, const std::filesystem::path& out,
                  const std::optional<std::string>& baseline = std::nullopt);

}  // namespace lathe
