// The files of a report, and the care that writing them replaces nothing but an earlier report.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace lathe {

// Near the start of the page and of each figure.
inline constexpr std::string_view kReportSignature = "<!-- written by lathe report -->";

struct ReportFiles {
  std::string page;
  std::string csv;
  std::map<std::string, std::string> figures;  // by name, without ".svg"
};

bool holds_report(const std::filesystem::path& folder);

// Throws InputError, having written nothing, if a file is in the way that no report wrote. Removes the figures of an
// earlier report that this one lacks. A failure to write leaves that one whole. Returns the page's path.
std::filesystem::path save_report(const std::filesystem::path& out, const ReportFiles& files);

}  // namespace lathe
