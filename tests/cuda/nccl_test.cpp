// The real NCCL, as far as one GPU can take it: loading, start-up, both streams and shutting down. A world of one
// does not run the kernels that talk to other ranks.
#include "dist/comm/nccl_communicator.h"
#include "tests/support/compare.h"
#include "tests/support/devices.h"
#include "tests/support/random_tensor.h"
#include "tests/support/temp_dir.h"

namespace lathe {
namespace {

using Nccl = DeviceTest;

TEST_P(Nccl, AWorldOfOneTalksToItself) {
  const TempDir folder;
  std::unique_ptr<Communicator> world;
  const std::string obstacle =
      input_error_of([&] { world = start_nccl({.file_prefix = folder / "id", .timeout_s = 30}); });
  if (!world) GTEST_SKIP() << obstacle;

  const Tensor x = random_tensor(device(), {1001}, 1);
  const Tensor y = empty_like(x);
  world->exchange({{0, x}}, {{0, y}})->wait();
  world->reduce({{0, y}})->wait();
  world->broadcast({{0, y}}, {})->wait();
  EXPECT_TRUE(same_bits(y.to_floats(), random_floats(1001, 1)));
  const std::string text(5000, 'x');
  EXPECT_EQ(world->all_gather(text), std::vector{text});
}

INSTANTIATE_TEST_SUITE_P(, Nccl, testing::Values(DeviceKind::cuda), device_test_name);

}  // namespace
}  // namespace lathe
