// File systems without flock.
#include <csignal>

#include "runtime/io/lease.h"
#include "tests/faults/faulty_run.h"

namespace lathe {
namespace {

using namespace std::chrono_literals;

class Lockless : public FaultyRun {
 protected:
  Launch launch() const { return under({.kind = "lockless"}); }
  bool trains(Process& process) const {
    return process.wait_until([&] { return count_lines("run/metrics.jsonl") > 2; });
  }

  const Words endless{"train", "tiny.yaml", "train.steps=1e8"};
};

INSTANTIATE_TEST_SUITE_P(, Lockless, testing::Values(1), testing::PrintToStringParamName());

TEST_P(Lockless, ASecondTrainerIsKeptOutUntilTheFirstIsKilled) {
  Process first(dir.path(), endless, launch());
  ASSERT_TRUE(trains(first));
  EXPECT_TRUE(fails(2, train({"--restart"}, launch()), {"run is in use"}));
  EXPECT_EQ(first.stop(SIGKILL).status, -SIGKILL);
  EXPECT_TRUE(exists("run/lathe.lock.holder"));
  EXPECT_TRUE(succeeds(train({"--restart"}, launch())));
  expect_unbroken_result();
  EXPECT_FALSE(exists("run/lathe.lock.holder"));
}

TEST_P(Lockless, ATrainerWhoseFolderWasTakenOverEnds) {
  Process first(dir.path(), endless, launch());
  ASSERT_TRUE(trains(first));
  first.wait_until([&] {
    dir.write("run/lathe.lock.holder", "7 another-host 0\n");
    return false;
  });
  EXPECT_TRUE(fails(1, first.wait(), {"another lathe process took run"}));
}

TEST(Lease, OfAnotherHostIsTakenOverOnceItStandsStill) {
  const TempDir dir;
  const std::filesystem::path path = dir.write("lease", "7 another-host 12\n");
  const auto lease = Lease::take(path, 0ms, 60ms);
  EXPECT_NE(lease, nullptr);
  EXPECT_EQ(Lease::take(path, 0ms), nullptr);
}

}  // namespace
}  // namespace lathe
