// A limit on the address space gives a run or a refusal.
#include "tests/apps/workspace.h"

namespace lathe {
namespace {

using MemoryLimit = Workspace;

// Below some limit the program cannot even be loaded, which is the loader's status 127. A spin would end in timeout's.
TEST_F(MemoryLimit, NeverMakesALibrarySpinOrCrash) {
  const auto under = [](int mebibytes) {
    const std::string limit = "ulimit -v " + std::to_string(1024 * mebibytes) + "; exec timeout -s KILL 60 \"$@\"";
    return Launch{.launcher = {"/bin/sh", "-c", limit, "sh"}};
  };
  if (lathe({"--version"}, under(1 << 20)).status != 0) GTEST_SKIP() << "a sanitizer needs terabytes of addresses";
  int refusals = 0;
  for (int mebibytes = 150; mebibytes < 4000; mebibytes += mebibytes < 600 ? 5 : 50) {
    const Outcome outcome =
        train({"optimizer.name=kron", "train.threads=2", "train.steps=2", "--restart"}, under(mebibytes));
    if (outcome.status == 0) break;
    if (outcome.err.starts_with("OpenBLAS blas_thread_init")) continue;  // it ends the program while it is loaded
    ASSERT_TRUE(outcome.status == 1 || outcome.status == 2 || outcome.status == 127) << mebibytes << outcome.err;
    refusals += outcome.status == 2 && outcome.err.find("ulimit -v") != std::string::npos ? 1 : 0;
  }
  EXPECT_GT(refusals, 0);
  EXPECT_EQ(read("run/status"), "finished\n");
}

}  // namespace
}  // namespace lathe
