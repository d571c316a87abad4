// Our threads, and the limits that a job or a container sets.
#include <gtest/gtest.h>

#include <atomic>
#include <stdexcept>
#include <vector>

#include "runtime/host/control_group.h"
#include "runtime/host/parallel.h"
#include "tests/support/temp_dir.h"

namespace lathe {
namespace {

class Threads : public testing::Test {
 protected:
  void TearDown() override { set_thread_count(before_); }

 private:
  int before_ = thread_count();
};

TEST_F(Threads, EveryTaskRunsOnceOnAThreadOfItsOwnAsTheTeamGrowsAndShrinks) {
  for (const int threads : {3, 9, 2}) {
    set_thread_count(threads);
    std::vector<std::atomic<int>> users(threads);
    std::vector<int> runs(37);
    for (int job = 0; job < 2000; ++job) {
      parallel_for(std::ssize(runs), [&](int64_t task, int thread) {
        EXPECT_EQ(++users.at(thread), 1);
        parallel_for(2, [&](int64_t /*inner*/, int /*thread*/) { ++runs[task]; });
        --users[thread];
      });
    }
    EXPECT_EQ(runs, std::vector(37, 4000));
  }
}

// Neither task ends before the other has begun.
TEST_F(Threads, AHelperWakesAndItsExceptionReachesTheCaller) {
  set_thread_count(2);
  std::atomic<int> begun{0};
  const auto meet = [&](int64_t /*task*/, int thread) {
    ++begun;
    while (begun < 2) continue;
    if (thread == 1) throw std::runtime_error("from the helper");
  };
  EXPECT_THROW(parallel_for(2, meet), std::runtime_error);
}

TEST(ControlGroups, TheTightestLimitAboveTheProcessCountsUnderVersion2) {
  const TempDir root;
  root.write("proc/self/cgroup", "0::/pods/mine\n");
  EXPECT_FALSE(cpu_quota(root.path()) || memory_limit_bytes(root.path()));
  root.write("sys/fs/cgroup/pods/mine/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pods/mine/memory.max", "max\n");
  root.write("sys/fs/cgroup/pods/cpu.max", "125000 50000\n");
  root.write("sys/fs/cgroup/pods/memory.max", "7000\n");
  root.write("sys/fs/cgroup/memory.max", "9000\n");
  root.write("sys/fs/cgroup/pods/other/memory.max", "10\n");
  EXPECT_EQ(cpu_quota(root.path()), 3);
  EXPECT_EQ(memory_limit_bytes(root.path()), 7000);
}

TEST(ControlGroups, EachControllerHasItsOwnGroupUnderVersion1) {
  const TempDir root;
  root.write("proc/self/cgroup", "5:cpuset:/set\n4:cpu,cpuacct:/docker/abc\n3:memory:/job/step\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4096\n");
  for (const auto& [group, quota] : {std::pair{"", "400000"}, {"docker/", "-1"}, {"set/", "1000"}}) {
    root.write(std::string("sys/fs/cgroup/cpu/") + group + "cpu.cfs_quota_us", quota);
    root.write(std::string("sys/fs/cgroup/cpu/") + group + "cpu.cfs_period_us", "100000");
  }
  EXPECT_EQ(cpu_quota(root.path()), 4);
  EXPECT_EQ(memory_limit_bytes(root.path()), 4096);
}

}  // namespace
}  // namespace lathe
