// Saves a report's files. They may replace an earlier report, and nothing else.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace lathe {

// Near the start of each file but results.csv.
inline constexpr std::string_view kReportSignature = "<!-- written by lathe report -->";

struct ReportFiles {
  std::string page;
  std::string csv;
  std::string latex;
  std::string markdown;
  std::map<std::string, std::string> figures;  // by name, without ".svg"
};

bool holds_report(const std::filesystem::path& folder);

// Throws InputError before writing if it would overwrite a file that is not from a report. Removes an earlier report's
// outdated figures. If a write fails, the earlier report stays whole. Returns the page's path.
std::filesystem::path save_report(const std::filesystem::path& out, const ReportFiles& files);

}  // namespace lathe
