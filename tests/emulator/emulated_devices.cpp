#include <cstdlib>

#include "tests/support/devices.h"

namespace lathe {
namespace {

// With the cache off, every tensor is an allocation of its own, whose bounds AddressSanitizer sees.
class UncachedGpu : public testing::Environment {
  void SetUp() override {
    setenv("LATHE_DISABLE_FAST_PATHS", "cudnn_attention,cutlass_products", 1);  // see planted.h
    open_device(DeviceKind::cuda).allocator().disable_caching();
  }
};

[[maybe_unused]] const testing::Environment* const kRegistered = testing::AddGlobalTestEnvironment(new UncachedGpu);

}  // namespace

std::vector<DeviceKind> devices_under_test() { return {DeviceKind::cuda}; }

bool cuda_is_emulated() { return true; }

}  // namespace lathe
