// lathe report: compares sweeps and runs, finished or not.
#include "apps/report/report.h"

#include "apps/commands/commands.h"
#include "apps/terminal.h"
#include "apps/train/signals.h"
#include "dist/launch/launcher.h"
#include "runtime/base/require.h"

namespace lathe {

void report_command(const ReportOptions& options) {
  require_single_process();
  survive_failed_writes();
  if (options.to == "") reject("--to is empty; name the folder for the report");
  const std::vector<std::filesystem::path> folders(options.folders.begin(), options.folders.end());
  const std::string usual = folders.size() == 1 ? folders[0] : (folders[0] / ".." / "report").lexically_normal();
  write_report(folders, options.to.value_or(usual), options.baseline);
  require_output_written();
}

}  // namespace lathe
