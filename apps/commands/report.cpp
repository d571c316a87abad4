// lathe report: compares sweeps and runs, finished or not.
#include "apps/report/report.h"
#include "apps/commands/command.h"
#include "apps/terminal.h"
#include "apps/train/signals.h"
#include "dist/launch/launcher.h"
#include "runtime/base/require.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// One folder gets its own report. That of several goes beside the first.
fs::path default_out(const std::vector<fs::path>& folders) {
  return folders.size() == 1 ? folders[0] : (folders[0] / ".." / "report").lexically_normal();
}

class ReportCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.positionals("DIR", folders_, "The `out` of a sweep or of a run, or a folder above some");
    arguments.option("--to", to_, "Where to write; by default DIR, or for several, `report` beside the first");
    arguments.option("--baseline", baseline_, "The arm that speed-ups refer to; by default AdamW's");
  }

  void run() override {
    require_single_process();
    survive_failed_writes();
    if (to_ && to_->empty()) reject("--to is empty; name the folder for the report");
    const std::vector<fs::path> folders(folders_.begin(), folders_.end());
    write_report(folders, to_ ? fs::path(*to_) : default_out(folders), baseline_);
    require_output_written();
  }

 private:
  std::vector<std::string> folders_;
  std::optional<std::string> to_;
  std::optional<std::string> baseline_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace lathe
