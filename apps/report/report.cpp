#include "apps/report/report.h"

#include "runtime/log.h"

namespace lathe {

void write_report(const std::vector<std::filesystem::path>& /*folders*/, const std::filesystem::path& out) {
  warn("no report was written to " + out.string());
}

}  // namespace lathe
