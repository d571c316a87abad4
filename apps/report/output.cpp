#include "apps/report/output.h"

#include <fstream>
#include <vector>

#include "data/prepare/staging_folder.h"
#include "runtime/base/require.h"
#include "runtime/io/file.h"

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
  std::map<fs::path, std::string_view> contents = {
      {kPage, files.page}, {"results.csv", files.csv}, {"table.tex", files.latex}, {"table.md", files.markdown}};
  for (const auto& [name, svg] : files.figures) contents["figures/" + name + ".svg"] = svg;

  const StagingFolder staging(out, "--to", StagingFolder::Use::add);
  std::error_code error;
  for (const auto& [name, content] : contents) {
    if (!fs::exists(out / name, error) || is_from_a_report(out / name)) continue;
    reject("{} is not from an earlier report, and would be overwritten; move it away, or use `lathe report --to DIR`",
           (out / name).string());
  }
  if (fs::exists(fs::symlink_status(figures)) && !fs::is_directory(figures, error)) {
    reject("cannot create {}, which exists and is not a folder; choose another folder with --to", figures.string());
  }

  const std::string earlier_page = holds_report(out) ? read_file(out / kPage, 1 << 30) : "";
  const fs::path report = staging.path() / "new";
  fs::create_directories(report / "figures");
  for (const auto& [name, content] : contents) write_file_atomically(report / name, content);
  staging.publish(report, kPage);
  std::vector<fs::path> outdated;
  for (const fs::directory_entry& file : fs::directory_iterator(figures)) {
    const fs::path& path = file.path();
    const bool was_shown =
        earlier_page.find(fmt::format(">figures/{}<", path.filename().string())) != std::string::npos;
    if (was_shown && !contents.contains("figures" / path.filename()) && is_from_a_report(path))
      outdated.push_back(path);
  }
  for (const fs::path& path : outdated) fs::remove(path);
  return out / kPage;
}

}  // namespace lathe
