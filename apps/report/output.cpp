#include "apps/report/output.h"

#include <fstream>
#include <vector>

#include "runtime/file.h"
#include "runtime/require.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPage = "report.html";

bool is_from_a_report(const fs::path& path) {
  std::error_code unreachable;
  if (!fs::is_regular_file(path, unreachable)) return false;
  std::string start(256, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (path.extension() == ".csv") return start.starts_with("run,arm,optimizer,role,status,");
  return start.find(kReportSignature) != std::string::npos;
}

}  // namespace

bool holds_report(const fs::path& folder) { return is_from_a_report(folder / kPage); }

fs::path save_report(const fs::path& out, const ReportFiles& files) {
  const fs::path figures = out / "figures";
  std::map<fs::path, std::string_view> contents = {{out / kPage, files.page}, {out / "results.csv", files.csv}};
  for (const auto& [name, svg] : files.figures) contents[figures / (name + ".svg")] = svg;

  std::error_code error;
  for (const auto& [path, content] : contents) {
    if (!fs::exists(path, error) || is_from_a_report(path)) continue;
    reject("{} is not from an earlier report, and would be overwritten; move it away, or use `lathe report --to DIR`",
           path.string());
  }
  fs::create_directories(figures, error);
  if (error) reject("cannot create {}: {}; choose another folder with --to", figures.string(), error.message());

  const std::string earlier_page = holds_report(out) ? read_file(out / kPage, 1 << 30) : "";
  for (const auto& [path, content] : contents) write_file_atomically(path, content);
  std::vector<fs::path> outdated;
  for (const fs::directory_entry& file : fs::directory_iterator(figures)) {
    const fs::path& path = file.path();
    const bool was_shown =
        earlier_page.find(fmt::format(">figures/{}<", path.filename().string())) != std::string::npos;
    if (was_shown && !contents.contains(path) && is_from_a_report(path)) outdated.push_back(path);
  }
  for (const fs::path& path : outdated) fs::remove(path);
  return out / kPage;
}

}  // namespace lathe
