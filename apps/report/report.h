// Turns sweeps and runs into a report: results.csv, figures as SVG, and report.html.
#pragma once

#include <filesystem>
#include <vector>

namespace lathe {

// Each of `folders` is a sweep, a run, or a folder of those; they may still be running. Writes the report into `out`
// and prints its table. Throws InputError for a folder that holds no run.
void write_report(const std::vector<std::filesystem::path>& folders, const std::filesystem::path& out);

}  // namespace lathe
