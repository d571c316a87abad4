// Every rule against runs recorded from its public implementation: see tests/data_files/golden/README.md.
#include <set>

#include "dist/replay.h"
#include "tests/support/devices.h"
#include "tests/support/paths.h"

namespace lathe {
namespace {

using Golden = DeviceTest;

TEST_P(Golden, EveryRecordedCasePassesAndEveryRuleHasOne) {
  std::set<std::string> covered;
  for (const auto& file : std::filesystem::directory_iterator(source_dir() / "tests/data_files/golden")) {
    if (file.path().extension() != ".safetensors") continue;
    const ReplayCase recorded(file.path());
    Section keys(recorded.optimizer(), "optimizer");
    const OptimizerConfig config = read_optimizer_config(keys);
    const std::vector<ReplayCheck> checks = recorded.run(config, device());
    ASSERT_FALSE(checks.empty()) << file.path();
    for (const ReplayCheck& check : checks) {
      EXPECT_LE(check.error, recorded.tolerance())
          << file.path().stem() << ", step " << check.step << ", " << check.param;
    }
    covered.insert(config.main.name);
  }
  EXPECT_EQ(covered.size(), 29);
}

LATHE_ON_EVERY_DEVICE(Golden);

}  // namespace
}  // namespace lathe
